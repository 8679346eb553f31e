"""What to erase: concepts, their tables, their spellings, and sentences made from them."""
