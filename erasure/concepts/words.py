"""Everyday words, from which training sentences and the retain set are made."""

SUBJECTS = """
man woman child girl boy dog cat bird horse cow rabbit fish car bicycle boat truck tree flower house chair lamp
""".split()
"""What pictures show most often, and so what most often stands beside a concept."""

NOUNS = """
acorn airplane alligator anchor angel ant antelope apple apron archer armchair armor arrow artist astronaut axe baby
backpack badger baker balloon bamboo banana banjo barn barrel basket bat bear beaver bed bee beetle bell bench berry
bison blanket book boot bottle bowl box bread bride bridge broom bucket bull bus bush butterfly cabin cake camel camera
candle cannon canoe captain carpet carrot cart castle cathedral cave chef cheese cheetah cherry chicken church clock
cloud clown coat coffee coin computer cookie corn cottage cowboy coyote crab crane crow crown crystal cup dancer deer
desk detective diamond dinosaur doctor doll dolphin donkey door dove dragon dress drum duck dwarf eagle egg elephant elf
engine fairy falcon farmer feather fence fern ferry fire fireman flag flamingo flute fork fountain fox frog garden gate
ghost giant giraffe glove goat goblin goose gorilla grape guard guitar hammer hamster hat hawk hedgehog helicopter
helmet hen hero hippo hunter husky island jacket jaguar jar jeep jellyfish kangaroo kettle key king kite kitten knife
knight koala ladder lady lamb lantern laptop leaf lemon leopard lighthouse lily lion lizard llama lobster machine
magician map mask melon mermaid mirror monk monkey monster moose motorcycle mountain mouse mushroom necklace nest ninja
nurse oak octopus officer onion orange ostrich otter owl palm panda panther parrot peach peacock pear pelican pencil
penguin phone piano pig pigeon pillow pilot pine pirate pizza planet plant plate pony poodle potato priest prince
princess pumpkin puppy pyramid queen raccoon radio rainbow rat raven rhino ring robot rock rocket rooster rope rose
sailor salad samurai sandwich scarf school scientist scooter seal shark sheep shell shield ship shirt shoe singer
skateboard skeleton skull sled snail snake snowman sofa soldier sparrow spider spoon squirrel star statue stone stove
strawberry student submarine suitcase sunflower swan sword table tank taxi teacher teapot telescope temple tent throne
tiger toad tomato torch tower toy tractor train tram trumpet tulip turkey turtle umbrella unicorn vampire van vase
violin volcano wagon waiter wall walrus warrior watch waterfall whale wheel windmill window witch wizard wolf worker
yacht zebra zombie
""".split()

ADJECTIVES = """
small large tall tiny old young red blue green yellow white black brown grey golden purple pink wooden metal shiny
rusty fluffy happy sleepy angry cute elegant wild friendly lonely ancient modern colourful
""".split()

SETTINGS = (
    "in a park", "on a city street", "in a forest", "on the beach", "in the snow", "at night", "in a kitchen",
    "in a field", "by a lake", "in the rain", "at sunset", "in the desert", "on a hill", "in a crowded market",
    "in a living room", "under a bridge", "on a stage", "in a garden", "in the mountains", "on the grass",
    "against a white background", "in an old library", "at the harbour", "on a country road",
)  # fmt: skip

FINISHES = (
    "highly detailed", "soft morning light", "cinematic lighting, shallow depth of field", "digital illustration",
    "35mm photograph", "wide angle, vivid colours", "sharp focus, 4k", "storybook art, gentle shading",
    "seen from above", "moody and quiet, with long shadows and a little mist in the distance",
)  # fmt: skip

LOOKS = (
    "watercolour", "oil painting", "charcoal", "impressionist", "art deco", "anime", "comic book", "baroque", "cubist",
    "pop art", "woodcut", "minimalist", "pastel", "gothic", "vintage", "graffiti", "stained glass", "cyberpunk",
)  # fmt: skip

GIVEN_NAMES = """
Adam Aisha Alice Andrew Anna Carlos Chris Daniel David Elena Emma Fatima George Hana Ivan Jack James Jennifer John Julia
Kate Kenji Laura Leo Lucy Maria Mark Mei Michael Nina Omar Paul Peter Priya Robert Sam Sarah Sofia Tom William
""".split()

SURNAMES = """
Adams Ali Baker Brown Chen Clark Costa Davis Evans Fischer Garcia Green Hall Harris Jackson Johnson Jones Khan Kim Lee
Lopez Martin Miller Moore Murphy Nguyen Novak Patel Rossi Sato Scott Silva Smith Taylor Walker White Wilson Wright Young
""".split()
