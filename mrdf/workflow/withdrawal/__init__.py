"""`mrdf forget`: finding what a workspace holds of a patient, and erasing it."""
