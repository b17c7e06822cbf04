"""What a model predicts, and how that is decoded, scored, saved and drawn."""
