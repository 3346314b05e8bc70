"""The networks: the paper's, what MRDF adds around it, and the other methods."""
