"""MapRoute: small Mappers, routed by the prompt, rewrite the conditioning."""
