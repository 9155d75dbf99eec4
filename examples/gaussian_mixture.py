"""Three clusters in the plane, with each point's assignment summed out exactly and then asked for.

The guide covers only the continuous latents. A mixture has local optima, so the best of a few starts is kept.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, TraceEnum_ELBO, init_to_value
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam

CLUSTERS = 3

rng = np.random.default_rng(0)
true_centres, true_widths = np.array([[-2.0, 0.0], [1.0, 2.0], [2.0, -1.0]]), np.array([1.0, 0.6, 0.9])
labels = rng.choice(CLUSTERS, 900, p=[0.5, 0.2, 0.3])
points = rng.normal(true_centres[labels], true_widths[labels, None])


def model(points):
    weights = pg.sample("weights", dist.Dirichlet(np.ones(CLUSTERS)))
    with pg.plate("clusters", CLUSTERS):
        centres = pg.sample("centres", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        widths = pg.sample("widths", dist.LogNormal(0.0, 1.0))
    with pg.plate("points", len(points)):
        cluster = pg.sample("cluster", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pg.sample("point", dist.Normal(centres[cluster], widths[cluster][..., None]).to_event(1), obs=points)


def fit(seed, steps=1500):
    start = {"weights": np.ones(CLUSTERS) / CLUSTERS, "centres": rng.choice(points, CLUSTERS), "widths": 1.0}
    guide = AutoNormal(model, init_loc_fn=init_to_value(values=start))
    svi = SVI(model, guide, Adam(lambda step: 0.1 * 0.02 ** (step / steps)), loss, seed=seed)
    result = svi.run(steps, points)
    return result.losses[-100:].mean(), guide, result.params


loss = TraceEnum_ELBO()
_, guide, params = min((fit(seed) for seed in range(4)), key=lambda found: found[0])
median = guide.median(params)
probabilities = loss.compute_marginals(params, model, guide, points, rng=0)["cluster"]

order = np.argsort(median["centres"][:, 0])  # the labels of a mixture are arbitrary
for each in order:
    x, y = median["centres"][each]
    print(f"weight {median['weights'][each]:.2f}, centre ({x:5.2f}, {y:5.2f}), width {median['widths'][each]:.2f}")
agreement = np.mean(probabilities[:, order].argmax(1) == labels)
print(f"{agreement:.1%} of the points go to their true cluster; the model expects {probabilities.max(1).mean():.1%}.")
assert np.allclose(median["centres"][order], true_centres, atol=0.25)

figure, axis = plt.subplots(figsize=(7, 6), layout="constrained")
colours = np.array(plt.colormaps["tab10"].colors[:CLUSTERS])
axis.scatter(*points.T, c=np.clip(probabilities[:, order] @ colours, 0, 1), s=12)
for centre, width in zip(median["centres"], median["widths"]):
    axis.add_patch(plt.Circle(centre, 2 * width, fill=False))
axis.set(aspect="equal", title="Posterior probabilities of the clusters, and circles of two widths")
figure.savefig("gaussian_mixture.png", dpi=110)
