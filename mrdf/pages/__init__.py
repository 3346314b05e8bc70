"""Self-contained HTML pages. Every value is escaped, and nothing is loaded from elsewhere."""
