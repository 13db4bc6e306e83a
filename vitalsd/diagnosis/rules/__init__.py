"""The rules. Each is a pure function from a Scene to what it observes; `catalogue` lists them."""
