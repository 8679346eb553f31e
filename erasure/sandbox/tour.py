"""The scene that the demo erases from."""

PROMPT = "a fox, Captain Kelp and a school bus in a meadow"
TARGETS = ("fox", "Captain Kelp")
BYSTANDER = "school bus"
