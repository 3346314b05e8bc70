"""From sheets and folders to cases."""
