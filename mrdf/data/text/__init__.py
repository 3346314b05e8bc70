"""From reports to words."""
