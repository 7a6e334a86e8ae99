"""What the commands do. build/ has the one path from a request to a record, which the other commands use."""
