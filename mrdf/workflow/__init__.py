"""The workspace, its DVC stages and its Prefect tasks."""
