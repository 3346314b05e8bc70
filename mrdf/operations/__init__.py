"""Running a workspace over time: the gate, scheduled retraining and upkeep."""
