"""What is normal in a study's controls, and how far each person, region and hyperedge departs from it."""
