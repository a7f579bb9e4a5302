"""The contouring, in a process of its own, whose load or death does not stop the receiving."""
