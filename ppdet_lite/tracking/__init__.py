"""Follow objects from frame to frame, count them, and score the tracks. It needs no Paddle."""
