"""Finding a concept in an encoded prompt. Mappers and LoRAs carry the same kind of router."""
