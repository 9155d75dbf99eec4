"""Ordinary differential equations, with derivatives and replay."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.convert import as_count, is_number_list
from probgrad.autograd.kinds import FLOAT64, common_dtype
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.autograd.transforms import stop_gradient
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.ops.checks import InvalidValueError, peek, require
from probgrad.replay import inside, scan, while_loop

__all__ = ["odeint"]

Slope = Callable[[Tensor, Tensor], Tensor]

# The method of Dormand and Prince, of order 5. Each stage has a time, as a fraction of the step, and weights for the
# slopes before it. The last stage is the step's result, so its slope is also the next step's first.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1.0, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1.0, (35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)  # less the result of order 4
_BULGE = (  # what raises the cubic through a step's two ends, and their slopes, to an interpolant of order 4
    -12715105075 / 11282082432,
    0.0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)

_SAFETY, _MOST_SHRINKAGE, _MOST_GROWTH = 0.9, 0.2, 10.0  # in choosing the next step's size
_EPSILON = float(np.finfo(np.float64).eps)
# A solution at rest has no error to limit its steps, but its derivatives still move. So a step is held to this share of
# the whole span if it would change the solution by so few tolerances, or if the last one's error was mere rounding.
_RESTING_STEP, _RESTING_CHANGE, _ROUNDING = 1 / 128, 100.0, 1e-15


def odeint(
    f: Callable[..., Any],
    y0: Any,
    times: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    max_steps: int = 10_000,
) -> Any:
    """Solve `dy/dt = f(y, t, *args)` from `y0` at `times[0]`, and return `y` at each of `times`, on a new first axis.

    `y0` is an array, or a nest of dicts and tuples of arrays. `times` must not change direction. Steps are explicit and
    adaptive, with an error in each of about `atol + rtol * abs(y)`. There are derivatives in `y0`, `times`, `args` and
    whatever `f` closes over.

    It raises if the solution blows up, or takes over `max_steps` between two of the times, as a stiff equation does. To
    `fit` and MCMC such a point has zero density.

    >>> np.round(odeint(lambda y, t, rate: -rate * y, 1.0, [0.0, 1.0, 2.0], np.log(2.0)), 6)
    Tensor([1.  , 0.5 , 0.25])
    """
    times, state = _checked_times(times), _State(y0)
    max_steps = as_count("odeint's max_steps", max_steps)

    def slope(y: Tensor, t: Tensor) -> Tensor:
        return state.joined(f(state.parts(y), t, *args))

    with inside("odeint"):
        solver = _Solver(slope, times, *_checked_tolerances(rtol, atol), max_steps)
        last, ys = scan(solver.advance_to, solver.start(state.initial), times)
    require(~solver.is_short_of(last.now, times[-1]), lambda _: solver.explain(last))
    return state.parts(ys.astype(state.dtype))


def _checked_times(times: Any) -> Tensor:
    times = as_float(times).astype(FLOAT64)
    if times.ndim != 1 or not times.size:
        raise ValueError(f"odeint needs a vector of at least one time, but `times` has shape {times.shape}.")
    gaps = np.diff(stop_gradient(times)) * np.sign(times[-1] - times[0] + 1e-300)

    def out_of_order(at: tuple[int, ...]) -> Exception:
        seen = f"{peek(times, at):g} is followed by {peek(times, (at[0] + 1,)):g}"
        return InvalidValueError(f"odeint's times must be sorted, but {seen}. Sort them, or use np.unique.")

    require(np.isfinite(times), lambda at: InvalidValueError(f"odeint's times must be finite, not {peek(times, at)}."))
    require(gaps >= 0, out_of_order)
    return times


def _checked_tolerances(rtol: Any, atol: Any) -> tuple[Tensor, Tensor]:
    rtol, atol = (stop_gradient(as_float(each)).astype(FLOAT64) for each in (rtol, atol))
    if rtol.ndim or atol.ndim:
        raise ValueError(f"odeint's rtol and atol must be single numbers, not of shapes {rtol.shape} and {atol.shape}.")
    require(
        (rtol >= 0) & (atol >= 0) & (rtol + atol > 0) & np.isfinite(rtol + atol),
        lambda _: ValueError(
            f"odeint needs finite tolerances, positive or one zero, not {peek(rtol)} and {peek(atol)}."
        ),
    )
    return rtol, np.maximum(atol, 1e-300)  # so that an entry that stays at zero has an error of 0, and not 0 / 0


class _State:
    """The user's nest of arrays, as the one float64 array that the solver works on."""

    def __init__(self, y0: Any) -> None:
        leaves, self._structure = flatten(y0, _is_vector)
        tensors = [as_float(leaf) for leaf in leaves]
        if not sum(tensor.size for tensor in tensors):
            raise ValueError("odeint's y0 has no entries.")
        self._shapes, self.dtype = [tensor.shape for tensor in tensors], common_dtype(tensors)
        self.initial = self.joined(y0)

    def joined(self, nest: Any) -> Tensor:
        tensors = [as_float(leaf) for leaf in flatten_like(self._structure, nest, "The result of odeint's function")]
        if (shapes := [tensor.shape for tensor in tensors]) != self._shapes:
            seen, wanted = (each[0] if len(each) == 1 else each for each in (shapes, self._shapes))
            raise ValueError(f"odeint's function must return a slope shaped like y0, {wanted}, but gave {seen}.")
        whole = tensors[0] if len(tensors) == 1 else np.concatenate([tensor.ravel() for tensor in tensors])
        return as_tensor(whole).astype(FLOAT64)

    def parts(self, y: Tensor) -> Any:
        """Of one state, or of a stack of them."""
        if len(self._shapes) == 1:
            return unflatten(self._structure, [y])
        ends = np.cumsum([math.prod(shape) for shape in self._shapes]).tolist()
        windows = [y[..., start:end] for start, end in zip([0, *ends], ends)]
        return unflatten(self._structure, [x.reshape(x.shape[:-1] + shape) for x, shape in zip(windows, self._shapes)])


def _is_vector(item: Any) -> bool:
    return is_number_list(item) or (type(item) is list and all(_is_one_number(each) for each in item))


def _is_one_number(item: Any) -> bool:
    return isinstance(item, (int, float)) or getattr(item, "shape", None) == ()


class _Point(NamedTuple):
    t: Tensor
    y: Tensor
    slope: Tensor


class _Progress(NamedTuple):
    now: _Point
    size: Tensor  # of the next step to try; negative if time runs backward
    tries: Tensor  # since the last of the times was reached
    # The latest step that was tried. Only an accepted one can reach a time, so that is the one that is interpolated.
    before: _Point
    tried_size: Tensor
    bulge: Tensor


class _Solver:
    """Takes steps. Their sizes are constants to a derivative, which is thus exactly that of the computed solution."""

    def __init__(self, slope: Slope, times: Tensor, rtol: Tensor, atol: Tensor, max_steps: int) -> None:
        self.slope, self.rtol, self.atol, self.max_steps = slope, rtol, atol, max_steps
        self.first, self.end = times[0], stop_gradient(times[-1])
        span = self.end - stop_gradient(self.first)
        self.span, self.direction = abs(span), as_tensor(np.where(span < 0, -1.0, 1.0))
        self.least_size = _EPSILON * (abs(self.end) + self.span)  # a smaller step may not change `t` at all

    def start(self, y: Tensor) -> _Progress:
        now = _Point(self.first, y, self.slope(y, self.first))
        y, slope = stop_gradient((y, now.slope))
        scale = self.atol + self.rtol * abs(y)
        extent, speed = (np.sqrt(np.mean(np.square(each / scale))) for each in (y, slope))
        size: Any = np.where((extent > 1e-5) & (speed > 1e-5), 0.01 * extent / speed, 0.0)  # that changes y by 1%
        size = self.direction * np.maximum(
            np.minimum(size, _RESTING_STEP * self.span), 1e-6 * self.span + 2 * self.least_size
        )
        return _Progress(now, size, as_tensor(0), now, self.direction, np.zeros_like(y))

    def advance_to(self, progress: _Progress, time: Tensor) -> tuple[_Progress, Tensor]:
        """Step up to or past `time`, and interpolate there. Once stuck, it stays where it is."""

        def goes_on(progress: _Progress) -> Tensor:
            can_move = (abs(progress.size) > self.least_size) & (progress.tries < self.max_steps)
            return can_move & self.is_short_of(progress.now, time)

        progress = while_loop(goes_on, self._try_step, progress, max_steps=self.max_steps)
        tries = np.where(self.is_short_of(progress.now, time), progress.tries, 0)
        return progress._replace(tries=tries), _interpolate(progress, time)

    def is_short_of(self, now: _Point, time: Tensor) -> Tensor:
        return self.direction * (time - now.t) > 0

    def _try_step(self, progress: _Progress) -> _Progress:
        now = progress.now
        start, size = stop_gradient((now.t, progress.size))
        remaining = (1 + 4 * _EPSILON) * (self.end - start)  # `f` may have no meaning beyond the end
        size = np.where(abs(size) < abs(remaining), size, remaining)
        size = (start + size) - start  # exactly what `t` moves by, however large it is
        slopes = [now.slope]
        for fraction, weights in _STAGES:
            t, y = now.t + fraction * size, now.y + size * _weighted(weights, slopes)
            slopes.append(self.slope(y, t))

        old, new, *fixed_slopes = stop_gradient([now.y, y, *slopes])
        scale = self.atol + self.rtol * np.maximum(abs(old), abs(new))
        error = _mean_square(size * _weighted(_ERROR, fixed_slopes) / scale)
        change = _mean_square((new - old) / scale)
        accepted = (error <= 1) & (change < math.inf)  # NaN fails both
        growth = np.minimum(_SAFETY * np.exp(-0.1 * np.log(error)), np.where(accepted, _MOST_GROWTH, _SAFETY))
        growth = np.where(growth > _MOST_SHRINKAGE, growth, _MOST_SHRINKAGE)
        is_resting = (change * growth * growth < _RESTING_CHANGE**2) | (error < _ROUNDING**2 * change)
        wanted = abs(size) * growth
        wanted = np.where(is_resting, np.minimum(wanted, _RESTING_STEP * self.span), wanted)

        after = _Point._make(np.where(accepted, a, b) for a, b in zip((t, y, slopes[-1]), now))
        return _Progress(after, self.direction * wanted, progress.tries + 1, now, size, _weighted(_BULGE, slopes))

    def explain(self, progress: _Progress) -> Exception:
        """Why the last of the times was not reached."""
        t, largest = peek(progress.now.t), np.max(np.abs(peek(progress.now.y)))
        where = f"odeint stopped at t = {t:.6g}, on its way to {peek(self.end):.6g}, where |y| reaches {largest:.3g}"
        if peek(progress.tries) >= self.max_steps:
            return InvalidValueError(
                f"{where}. It took {self.max_steps:,} steps between two of the times, so the equation is probably "
                "stiff at these parameters. Rescale it, loosen rtol and atol, or raise max_steps."
            )
        return InvalidValueError(
            f"{where}. No step is small enough to go on: the solution blows up there, or the function is not finite."
        )


def _weighted(weights: Sequence[float], slopes: Sequence[Tensor]) -> Tensor:
    first, *others = [weight * slope for weight, slope in zip(weights, slopes) if weight]
    return sum(others, first)


def _mean_square(x: Tensor) -> Tensor:
    return np.sum(x * x) * (1 / x.size)


def _interpolate(progress: _Progress, time: Tensor) -> Tensor:
    before, after, size = progress.before, progress.now, progress.tried_size
    done = (time - before.t) / size
    left, rise = 1 - done, after.y - before.y
    early = size * before.slope - rise  # how far the first slope departs from the chord
    late = rise - size * after.slope - early
    return before.y + done * (rise + left * (early + done * (late + left * size * progress.bulge)))
