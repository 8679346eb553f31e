"""What to erase, the prompts built from it, and the router that finds it in an encoded prompt."""
