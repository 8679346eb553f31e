from random import Random

import torch

from erasure.sandbox.recipe.posterior import posterior_mean
from erasure.sandbox.scenes import Scene, paint, random_backdrop


def test_the_posterior_mean_is_bayes_rule_over_every_picture_of_the_scene():
    rng, scene, sigma = Random(0), Scene(("fox", "car"), "snow", "neon"), 0.93
    background = random_backdrop(scene, rng)
    pictures = torch.stack([paint(scene, background, rng) * 2 - 1 for _ in range(200)]).unique(dim=0)
    assert len(pictures) == 4 * 3
    noisy = (1 - sigma) * pictures[0] + sigma * torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0))
    chances = (-(noisy - (1 - sigma) * pictures).double().square().sum((1, 2, 3)) / (2 * sigma**2)).softmax(0)
    assert chances.max() < 0.9

    mean = posterior_mean(noisy[None], torch.full((1, 1, 1, 1), sigma), background[None] * 2 - 1, [scene])
    assert torch.allclose(mean[0], (chances.float().view(-1, 1, 1, 1) * pictures).sum(0), atol=1e-4)
