"""The methods that the paper compares with, composed from encoders, fusions and decoders."""
