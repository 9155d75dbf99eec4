"""Time one gradient of the log density of four dynamic models, beside NumPyro, and print a Markdown table.

    python benchmarks/dynamics.py --peers PYTHON

Each figure comes from a fresh process on one core, and is the least CPU time for a batch of points that are taken one
after another without returning to Python. Each library gets the model in the fastest form that it offers.
"""

import argparse
import json
import sys
import time

import numpy as onp
from processes import figure, hardware, measure, print_table
from workloads import PPL, dist, logsumexp, np, pg, scan

if PPL == "numpyro":
    import jax
    from jax.experimental.ode import odeint
    from numpyro.contrib.control_flow import scan as scan_with_sites
    from numpyro.infer.util import log_density
else:
    from probgrad.integrate import odeint
    from probgrad.replay import Mapped

    scan_with_sites = scan

LENGTH, STATES, YEARS, POINTS = 1000, 4, 21, 100
rng = onp.random.default_rng(0)


def local_level():
    """A random walk seen through noise, with a latent for each step."""
    walk = onp.cumsum(rng.normal(0, 0.3, LENGTH))

    def model(y):
        drift, noise = pg.sample("drift", dist.HalfNormal(1.0)), pg.sample("noise", dist.HalfNormal(1.0))

        def step(level, value):
            level = pg.sample("level", dist.Normal(level, drift))
            pg.sample("y", dist.Normal(level, noise), obs=value)
            return level, None

        scan_with_sites(step, 0.0, y)

    return model, rng.normal(walk, 0.5), {"drift": 0.3, "noise": 0.5, "level": walk}


def local_level_filtered():
    """The same, with the levels summed out by a Kalman filter."""

    def model(y):
        drift, noise = pg.sample("drift", dist.HalfNormal(1.0)), pg.sample("noise", dist.HalfNormal(1.0))
        if PPL == "probgrad":
            start, moves, errors = (dist.Normal(np.zeros(1), scale).to_event(1) for scale in (1.0, drift, noise))
            pg.sample(
                "y", dist.GaussianHMM(start, np.eye(1), moves, np.eye(1), errors, duration=LENGTH), obs=y[:, None]
            )
            return

        def step(belief, value):
            mean, variance = belief[0], belief[1] + drift**2
            gain = variance / (variance + noise**2)
            return (mean + gain * (value - mean), (1 - gain) * variance), (mean, variance)

        mean, variance = scan(step, (0.0, 1.0), y)[1]
        pg.sample("y", dist.Normal(mean, np.sqrt(variance + noise**2)).to_event(1), obs=y)

    return model, rng.normal(onp.cumsum(rng.normal(0, 0.3, LENGTH)), 0.5), {"drift": 0.3, "noise": 0.5}


def hidden_markov():
    """Four states with normal emissions, summed out by the forward algorithm."""
    centres = onp.linspace(-3.0, 3.0, STATES)
    states = onp.cumsum((rng.random(LENGTH) < 0.1) * rng.integers(1, STATES, LENGTH)) % STATES

    def model(y):
        logits = pg.sample("logits", dist.Normal(np.zeros((STATES, STATES)), 2.0).to_event(2))
        emissions = dist.Normal(pg.sample("loc", dist.Normal(centres, 1.0).to_event(1)), 0.7)
        start, moves = np.full(STATES, -np.log(STATES)), logits - logsumexp(logits, axis=1, keepdims=True)
        if PPL == "probgrad":
            pg.sample("y", dist.DiscreteHMM(start, moves, emissions, duration=LENGTH), obs=y)
            return

        def step(forward, scores):
            return logsumexp(forward[:, None] + moves, axis=0) + scores, None

        pg.factor("y", logsumexp(scan(step, start, emissions.log_prob(y[:, None]))[0]))

    return model, rng.normal(centres[states], 0.7), {"logits": 3 * onp.eye(STATES), "loc": centres}


def predator_prey():
    """The Lotka-Volterra equations over 21 years, with both populations counted yearly."""
    rates = onp.array([0.55, 0.028, 0.024, 0.8])

    def slope(z, t, w):
        return np.stack([(w[0] - w[1] * z[1]) * z[0], (w[2] * z[0] - w[3]) * z[1]])

    def model(y):
        w = pg.sample("w", dist.LogNormal(np.log(rates), 0.5).to_event(1))
        start = pg.sample("start", dist.LogNormal(np.full(2, np.log(10.0)), 1.0).to_event(1))
        z = odeint(slope, start, np.arange(float(YEARS)), w, rtol=1e-6, atol=1e-6)
        pg.sample("y", dist.LogNormal(np.log(z), 0.25).to_event(2), obs=y)

    return model, rng.lognormal(3.0, 0.5, (YEARS, 2)), {"w": rates, "start": onp.array([33.0, 6.0])}


MODELS = {each.__name__: each for each in (local_level, local_level_filtered, hidden_markov, predator_prey)}


def time_gradient(name):
    model, y, point = MODELS[name]()
    batch = [onp.multiply.outer(onp.linspace(0.95, 1.05, POINTS), value) for value in point.values()]
    if PPL == "numpyro":
        gradient = jax.value_and_grad(lambda at: log_density(model, (np.asarray(y),), {}, dict(zip(point, at)))[0])
        evaluate = jax.jit(lambda *batch: jax.lax.map(gradient, batch))
    else:
        gradient = pg.value_and_grad(lambda at: pg.log_density(model, (y,), {}, dict(zip(point, at))))

        def flat(*at):
            value, slopes = gradient(at)
            return [value, *slopes]

        mapped = Mapped(flat, list(point.values()))

        def evaluate(*batch):
            return mapped(*batch)[0]

    times = []
    for _ in range(10):
        start = time.process_time()
        values = onp.asarray(evaluate(*batch)[0])
        times.append(time.process_time() - start)
    print(json.dumps({"us": min(times) / POINTS * 1e6, "value": float(values[0])}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="a Python that has NumPyro")
    parser.add_argument("--only", choices=MODELS, help="time this one here, in the library that PPL names")
    options = parser.parse_args()
    if options.only:
        return time_gradient(options.only)
    if not options.peers:
        parser.error("give --peers or --only")
    print(f"{hardware()}.\n")
    rows = []
    for name in MODELS:
        pythons = {"probgrad": sys.executable, "numpyro": options.peers}
        ours, theirs = (measure(python, __file__, "--only", name, PPL=ppl) for ppl, python in pythons.items())
        rows.append(
            {
                "Model": name,
                "Gradient (µs): probgrad / NumPyro": f"{figure(ours['us'])} / {figure(theirs['us'])}",
                "Ratio": figure(theirs["us"] / ours["us"]),
                "Log density: probgrad / NumPyro": f"{ours['value']:,.2f} / {theirs['value']:,.2f}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
