"""The two ways to run a call, by address or by formula, and what they share."""
