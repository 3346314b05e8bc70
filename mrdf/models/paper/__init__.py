"""The network of the paper's section 3."""
