"""Registered versions, the gate and lineage. The only code that imports MLflow."""
