"""One chain of the No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial draws (Betancourt, 2017).

A chain is a state machine that never calls the density. It has a `pending` point, and is told the value and gradient
there; it then works on until it needs the next. So one piece of code serves a compiled density, which `run` evaluates
without the GIL, and a density in Python, which can take the pending points of all the chains as one batch. It can also
be left at any gradient, for Ctrl-C.

An iteration grows an orbit from the chain's position. Each doubling adds a *branch* of `2 ** depth` leaves at one end.
A leaf is one leapfrog step or, where that would change the energy too much, 2, 4, ... shorter ones (Bou-Rabee,
Carpenter, Kleppe and Liu, 2025). The orbit ends, without its last branch, when part of that branch makes a U-turn, when
a leaf diverges, or when the way back from a leaf would be split differently, which would break detailed balance.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, exp, fabs, isfinite, ldexp, log1p
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

import numpy as np

from probgrad._kernels.types cimport INVALID, OK, Entry
from probgrad._kernels.vecmath cimport dot

ctypedef int (*RunSpan)(void* executor, Py_ssize_t start, Py_ssize_t stop) noexcept nogil

cpdef enum:
    MAX_DEPTH = 30

cdef double DIVERGENCE = 1000  # a rise in the energy
cdef double TUNING_GAIN = 2  # of the log step size, for each unit of error in the acceptance probability

cdef struct Statistics:  # of one iteration
    double accept_prob, energy, potential_energy, step_size, num_steps, tree_depth, diverging, blocked

STATISTICS = (
    "accept_prob", "energy", "potential_energy", "step_size", "num_steps", "tree_depth", "diverging", "blocked"
)

cdef struct Point:  # of phase space. Its five vectors lie end to end, in this order
    double* momentum
    double* position
    double* gradient
    double* acceleration  # the metric times the gradient
    double* velocity  # the metric times the momentum
    double value, energy


cdef inline double log_add_exp(double a, double b) noexcept nogil:
    return max(a, b) + log1p(exp(-fabs(a - b)))


@cython.final
cdef class Chain:
    """Give it a metric and a place, then `start` some iterations and `run` or `tell` it until none is `left`."""

    cdef public double step_size
    cdef public double split_error  # the change of energy above which a leaf is split
    cdef public int max_splits  # how often a leaf's steps may be halved
    cdef readonly Py_ssize_t left  # iterations
    cdef readonly Py_ssize_t gradients  # in all

    cdef Py_ssize_t dim
    cdef object bit_generator
    cdef bitgen_t* generator
    cdef Entry standard_normal, low_rank_product
    cdef double[:, ::1] memory
    cdef double* scratch

    # The metric L L', where L stretches along some orthonormal directions and then scales each coordinate.
    cdef const double[::1] scale, variance
    cdef const double[:, ::1] basis  # the directions times the scale
    cdef const double[:, ::1] gains  # along them, less 1: of L L', of L and of the inverse of L

    # The tuning of the step size.
    cdef double target_accept  # zero while the step size is fixed
    cdef double last_miss, reversals

    # Where the iterations go.
    cdef double[:, ::1] positions, table

    # The orbit.
    cdef int max_depth, depth
    cdef Point current  # the orbit's draw so far, and between iterations the chain's position
    cdef Point ends[2]  # earliest and latest
    cdef double start_energy, log_weight, accept_total
    cdef Py_ssize_t leaves_tried
    cdef Statistics statistics

    # The branch. Tests for a U-turn need only a leaf's momentum and position, which `marks` keeps for a few leaves.
    cdef int side  # the end that it grows from
    cdef Py_ssize_t leaves
    cdef Point proposal
    cdef double branch_log_weight
    cdef double* marks

    # The leaf.
    cdef Point leaf, way_back
    cdef Point* moving  # one of those two
    cdef int splits, splits_back
    cdef Py_ssize_t steps_left
    cdef double step

    def __init__(self, Py_ssize_t dim, int max_depth, bit_generator, size_t standard_normal, size_t low_rank_product):
        """No other code may use `bit_generator`. The last two arguments are the entries of those kernels."""
        if dim < 1 or not 1 <= max_depth <= MAX_DEPTH:
            raise ValueError(f"a chain needs a coordinate, and a depth from 1 to {MAX_DEPTH}")
        self.dim, self.max_depth, self.step_size, self.split_error = dim, max_depth, 1, INFINITY
        self.bit_generator = bit_generator
        self.generator = <bitgen_t*>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
        self.standard_normal, self.low_rank_product = <Entry>standard_normal, <Entry>low_rank_product
        self.memory = np.zeros((6 * 5 + 1 + 2 * (2 * max_depth + 1), dim))
        self.current, self.proposal, self.leaf = self.point(0), self.point(1), self.point(2)
        self.way_back, self.ends[0], self.ends[1] = self.point(3), self.point(4), self.point(5)
        self.scratch, self.marks, self.moving = &self.memory[30, 0], &self.memory[31, 0], &self.leaf
        self.set_metric(np.ones(dim), np.empty((0, dim)), np.empty(0))

    cdef Point point(self, Py_ssize_t number):
        cdef double* at = &self.memory[5 * number, 0]
        return Point(at, at + self.dim, at + 2 * self.dim, at + 3 * self.dim, at + 4 * self.dim, 0, 0)

    # What Python calls.

    def set_metric(self, const double[::1] scale, const double[:, ::1] basis, stretches):
        """`basis` is the orthonormal directions, each multiplied entry by entry by `scale`."""
        if not (len(scale) == basis.shape[1] == self.dim and stretches.shape == (len(basis),)) or self.left:
            raise ValueError("the metric does not fit the chain, or the chain is running")
        self.scale, self.variance, self.basis = scale, np.square(scale), basis
        self.gains = np.array([stretches**2, stretches, 1 / stretches], float) - 1
        self.apply_metric(0, self.current.gradient, self.current.acceleration)

    def place(self, const double[::1] position, double value, const double[::1] gradient):
        """Put the chain at a point where the density has this finite value and gradient."""
        if not len(position) == len(gradient) == self.dim or self.left:
            raise ValueError("the point does not fit the chain, or the chain is running")
        self.copy(self.current.position, &position[0], 1)
        self.copy(self.current.gradient, &gradient[0], 1)
        self.current.value = value
        self.apply_metric(0, self.current.gradient, self.current.acceleration)

    def tune(self, double target_accept):
        """From now on adapt the step size towards this acceptance probability or, given zero, keep it fixed."""
        self.target_accept, self.last_miss, self.reversals = target_accept, 0, 0

    def start(self, double[:, ::1] positions, double[:, ::1] table, int max_depth):
        """Begin as many iterations as these have rows. The columns of `table` are `STATISTICS`."""
        fits = positions.shape[1] == self.dim and (len(table), table.shape[1]) == (len(positions), len(STATISTICS))
        if not (fits and 1 <= max_depth and 33 + 4 * max_depth <= len(self.memory)):
            raise ValueError("the outputs or the depth do not fit the chain")
        self.positions, self.table, self.left, self.max_depth = positions, table, len(positions), max_depth
        if self.left:
            self.begin_orbit()

    @property
    def pending(self):
        """The point at which the chain needs the density."""
        return np.array(<double[:self.dim]>self.moving.position)

    def tell(self, double value, const double[::1] gradient):
        """Give the density at the `pending` point."""
        if len(gradient) != self.dim or not self.left:
            raise ValueError("the gradient does not fit the chain, or the chain is not running")
        self.receive(value, &gradient[0])

    def run(self, program, Py_ssize_t most):
        """Take up to `most` gradients from an open program, whose results are the value and the gradient.

        Returns False if the program failed at the `pending` point in a way that only Python can explain.
        """
        executor = program.executor
        cdef RunSpan run_span = <RunSpan><size_t>program.run
        cdef void* handle = <void*>executor
        cdef Py_ssize_t first = program.start, last = program.stop
        cdef double* feed = <double*><size_t>program.feeds[0]
        cdef const double* value = <double*><size_t>program.results[0]
        cdef const double* gradient = <double*><size_t>program.results[1]
        cdef int status = OK
        with nogil:
            while self.left and most:
                self.copy(feed, self.moving.position, 1)
                status = run_span(handle, first, last)
                if status != OK and status != INVALID:
                    break
                self.receive(value[0] if status == OK else -INFINITY, gradient)
                most -= 1
        return status == OK or status == INVALID

    # An orbit.

    cdef void begin_orbit(self) noexcept nogil:
        cdef Point* start = &self.ends[0]
        cdef Py_ssize_t i
        cdef void* operands[2]
        operands[0], operands[1] = <void*>self.generator, <void*>self.scratch
        self.standard_normal(operands, &self.dim)
        for i in range(self.dim):
            self.scratch[i] /= self.scale[i]
        self.apply_metric(1, self.scratch, start.velocity)
        self.apply_metric(2, self.scratch, start.momentum)
        for i in range(self.dim):
            start.momentum[i] /= self.variance[i]
        self.current.energy = 0.5 * dot(self.dim, start.momentum, start.velocity) - self.current.value
        self.copy_place(start, &self.current)
        self.copy(self.ends[1].momentum, start.momentum, 5)
        self.start_energy = self.ends[1].energy = start.energy
        self.statistics = Statistics(0, 0, 0, self.step_size, 0, 0, 0, 0)
        self.depth, self.log_weight, self.accept_total, self.leaves_tried = 0, 0, 0, 0
        self.begin_branch()

    cdef void end_orbit(self) noexcept nogil:
        cdef Py_ssize_t row = self.positions.shape[0] - self.left
        self.statistics.accept_prob = self.accept_total / self.leaves_tried
        self.statistics.energy, self.statistics.potential_energy = self.current.energy, -self.current.value
        self.statistics.tree_depth = self.depth
        memcpy(&self.table[row, 0], &self.statistics, sizeof(Statistics))
        self.copy(&self.positions[row, 0], self.current.position, 1)
        if self.target_accept:
            self.adapt_step_size(self.statistics.accept_prob - self.target_accept)
        self.left -= 1
        if self.left:
            self.begin_orbit()

    cdef void adapt_step_size(self, double miss) noexcept nogil:
        """Stochastic approximation by Kesten's rule: the gain falls only as the step size overshoots its goal."""
        self.reversals += miss * self.last_miss < 0
        self.last_miss = miss
        self.step_size *= exp(TUNING_GAIN * miss / (1 + self.reversals) ** 0.75)
        self.step_size = min(max(self.step_size, 1e-100), 1e10)

    # A branch.

    cdef void begin_branch(self) noexcept nogil:
        self.side, self.leaves, self.branch_log_weight = self.uniform() < 0.5, 0, -INFINITY
        self.copy(self.marks, self.ends[self.side].momentum, 2)
        self.begin_leaf(0)

    cdef void add_leaf(self) noexcept nogil:
        cdef double log_weight = self.start_energy - self.leaf.energy
        if log_weight < -DIVERGENCE:
            self.statistics.diverging, self.statistics.blocked = True, self.leaf.value == -INFINITY
            self.end_orbit()
            return
        self.ends[self.side], self.leaf = self.leaf, self.ends[self.side]
        if self.branch_turns():
            self.end_orbit()
            return
        self.branch_log_weight = log_add_exp(self.branch_log_weight, log_weight) if self.leaves else log_weight
        if not self.leaves or self.uniform() < exp(log_weight - self.branch_log_weight):
            self.copy_place(&self.proposal, &self.ends[self.side])
        self.leaves += 1
        if self.leaves >> self.depth:
            self.end_branch()
        else:
            self.begin_leaf(0)

    cdef void end_branch(self) noexcept nogil:
        cdef const double* far_end = self.ends[1 - self.side].momentum
        # Weighing the branch against the old orbit, and not against both together, favours distant draws.
        if self.uniform() < exp(self.branch_log_weight - self.log_weight):
            self.current, self.proposal = self.proposal, self.current
        self.log_weight = log_add_exp(self.log_weight, self.branch_log_weight)
        self.depth += 1
        if self.depth == self.max_depth or self.halves_turn(far_end, self.marks, self.opener(0), self.depth == 1):
            self.end_orbit()
        else:
            self.begin_branch()

    cdef bint branch_turns(self) noexcept nogil:
        """Test each binary subtree that the newest leaf completes, and mark the leaf for the tests to come.

        Count the branch's leaves from zero. An even leaf opens subtrees, and is marked under its number of set bits,
        which no later leaf of those subtrees shares. An odd leaf closes one subtree for each of its trailing ones, and
        is marked under the height of the largest.
        """
        cdef Py_ssize_t rest = self.leaves
        cdef int ones = 0, height = 0
        while rest:
            ones, rest = ones + (rest & 1), rest >> 1
        while self.leaves >> height & 1:
            if self.halves_turn(self.opener(ones - 1), self.closer(height), self.opener(ones), height == 0):
                return True
            ones, height = ones - 1, height + 1
        self.copy(self.closer(height) if height else self.opener(ones), self.ends[self.side].momentum, 2)
        return False

    cdef inline double* opener(self, int ones) noexcept nogil:
        return self.marks + 2 * self.dim * (2 * ones + 1)

    cdef inline double* closer(self, int height) noexcept nogil:
        return self.marks + 2 * self.dim * 2 * height

    cdef bint halves_turn(
        self, const double* first, const double* before_middle, const double* after_middle, bint is_pair
    ) noexcept nogil:
        """Whether a subtree that ends at the newest leaf turns, or either half does with the next leaf of the other.

        Without the last two tests, an orbit whose length is close to a whole period would seem not to have turned.
        """
        cdef const double* last = self.ends[self.side].momentum
        if self.turns(first, last):
            return True
        return not is_pair and (self.turns(first, after_middle) or self.turns(before_middle, last))

    cdef bint turns(self, const double* older, const double* newer) noexcept nogil:
        """Whether two leaves, each a momentum and then a position, have stopped moving apart in the metric."""
        cdef Py_ssize_t i, n = self.dim
        cdef double* span = self.scratch
        cdef double sign = 1 if self.side else -1
        for i in range(n):
            span[i] = newer[n + i] - older[n + i]
        return sign * dot(n, span, older) <= 0 or sign * dot(n, span, newer) <= 0

    # A leaf.

    cdef void begin_leaf(self, int splits) noexcept nogil:
        self.splits, self.moving, self.steps_left = splits, &self.leaf, <Py_ssize_t>1 << splits
        self.step = ldexp(self.step_size if self.side else -self.step_size, -splits)
        self.begin_step(&self.ends[self.side])

    cdef void begin_way_back(self, int splits) noexcept nogil:
        self.splits_back, self.moving, self.steps_left = splits, &self.way_back, <Py_ssize_t>1 << splits
        self.step = ldexp(-self.step_size if self.side else self.step_size, -splits)
        self.begin_step(&self.leaf)

    cdef void receive(self, double value, const double* gradient) noexcept nogil:
        self.gradients += 1
        self.statistics.num_steps += 1
        self.end_step(value, gradient)
        self.steps_left -= 1
        if self.steps_left and self.moving.energy < INFINITY:
            self.begin_step(self.moving)
        elif self.moving == &self.leaf:
            self.end_leaf()
        elif fabs(self.way_back.energy - self.leaf.energy) <= self.split_error:
            self.end_orbit()
        elif self.splits_back + 1 < self.splits:
            self.begin_way_back(self.splits_back + 1)
        else:
            self.add_leaf()

    cdef void end_leaf(self) noexcept nogil:
        if not self.splits:  # the step size is judged by unsplit steps, or it would grow without end
            self.accept_total += exp(min(self.start_energy - self.leaf.energy, 0.0))
            self.leaves_tried += 1
        if self.splits < self.max_splits and fabs(self.leaf.energy - self.ends[self.side].energy) > self.split_error:
            self.begin_leaf(self.splits + 1)
        elif self.splits and self.leaf.energy - self.start_energy <= DIVERGENCE:
            self.begin_way_back(0)
        else:
            self.add_leaf()

    # A leapfrog step. The velocity is carried along with the momentum, so that it needs the metric only once.

    cdef void begin_step(self, const Point* origin) noexcept nogil:
        cdef Point* to = self.moving
        add_multiple(self.dim, origin.momentum, self.step / 2, origin.gradient, to.momentum)
        add_multiple(self.dim, origin.velocity, self.step / 2, origin.acceleration, to.velocity)
        add_multiple(self.dim, origin.position, self.step, to.velocity, to.position)

    cdef void end_step(self, double value, const double* gradient) noexcept nogil:
        cdef Point* at = self.moving
        at.value, at.energy = -INFINITY, INFINITY
        if not isfinite(value):
            return
        self.copy(at.gradient, gradient, 1)
        self.apply_metric(0, at.gradient, at.acceleration)
        add_multiple(self.dim, at.momentum, self.step / 2, at.gradient, at.momentum)
        add_multiple(self.dim, at.velocity, self.step / 2, at.acceleration, at.velocity)
        cdef double kinetic = 0.5 * dot(self.dim, at.momentum, at.velocity)
        at.value = value
        if 0 <= kinetic < INFINITY:  # a gradient that is not finite shows here
            at.energy = kinetic - value

    # Vectors.

    cdef inline void apply_metric(self, int row_of_gains, const double* x, double* y) noexcept nogil:
        cdef const void* operands[5]
        cdef Py_ssize_t dims[2]
        dims[0], dims[1] = self.basis.shape[0], self.dim
        operands[0], operands[3], operands[4] = &self.variance[0], x, y
        operands[1] = &self.basis[0, 0] if dims[0] else NULL
        operands[2] = &self.gains[row_of_gains, 0] if dims[0] else NULL
        self.low_rank_product(<void**>operands, dims)

    cdef inline void copy(self, double* to, const double* source, int vectors) noexcept nogil:
        memcpy(to, source, vectors * self.dim * sizeof(double))

    cdef inline void copy_place(self, Point* to, const Point* source) noexcept nogil:
        """All of a point but its motion."""
        self.copy(to.position, source.position, 3)
        to.value, to.energy = source.value, source.energy

    cdef inline double uniform(self) noexcept nogil:
        return self.generator.next_double(self.generator.state)


cdef inline void add_multiple(Py_ssize_t n, const double* x, double a, const double* y, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = x[i] + a * y[i]
