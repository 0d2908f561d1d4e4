"""The users' contract: parameters, attributes and methods. The arithmetic is elsewhere."""
