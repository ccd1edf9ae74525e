"""`gpuco top`: small widgets that are each given a frame, and talk to the app by messages."""
