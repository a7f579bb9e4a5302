"""What we know of the body: organ names, the body outline and a synthetic patient."""
