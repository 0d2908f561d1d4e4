"""Planning: pure functions of the options, a description of the data, and a device's speeds."""
