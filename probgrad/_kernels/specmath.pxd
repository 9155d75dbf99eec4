"""The error function, the gamma function and their kin, in the branch-free manner of `vecmath`.

Each polynomial is `mpmath.chebyfit` of the function that its comment names. Functions of `real` have a shorter fit
for float32. The rest take doubles: their terms cancel too much for single precision, so callers widen and round.
"""

from libc.math cimport INFINITY, M_PI, NAN

from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport _log_of_parts, by_width, clamp, exp, expm1, fabs, log, log1p, log_of_normal, sqrt


cdef inline real _cubic(real t, double c0, double c1, double c2, double c3) noexcept nogil:
    return (<real>c0 + t * <real>c1) + (t * t) * (<real>c2 + t * <real>c3)


cdef inline real _more(real higher, real t, double c0, double c1, double c2, double c3) noexcept nogil:
    """Four steps of Horner's rule at once, which keeps the chain of dependent instructions short."""
    return _cubic(t, c0, c1, c2, c3) + ((t * t) * (t * t)) * higher


cdef inline real nearest_integer(real x) noexcept nogil:
    cdef real shift = by_width(x, 8388608.0, 4503599627370496.0)  # from here on, every number is whole
    cdef real size = (fabs(x) + shift) - shift if fabs(x) < shift else fabs(x)
    return -size if x < 0 else size


cdef inline double log1p_of_small(double x) noexcept nogil:
    """For |x| <= 1/4."""
    return _log_of_parts(x, 0.0, 0.0)


cdef inline double log_of_ratio(double ratio, double excess) noexcept nogil:
    """log(ratio), given also ratio - 1 from a formula that keeps the digits which the ratio loses near 1."""
    return log(ratio) + ((excess - (ratio - 1)) * (2 - ratio) if fabs(excess) < 0.25 else 0)


cdef inline double log1p_minus_x(double x, double log1p_x) noexcept nogil:
    return x * x * _cubic(x, -1.0 / 2, 1.0 / 3, -1.0 / 4, 1.0 / 5) if fabs(x) < 1e-3 else log1p_x - x


cdef inline double deviance(double count, double mean) noexcept nogil:
    """count log(count / mean) + mean - count. Its error is that of rounding mean - count, however large both are."""
    cdef double inverse = 1 / count
    return mean if count == 0 else (mean - count) - count * log_of_ratio(mean * inverse, (mean - count) * inverse)


cdef inline real gaussian(real x, real rate) noexcept nogil:
    """exp(-rate x^2) for a rate of -1, 1/2 or 1, without the error that rounding x^2 would bring."""
    cdef real shift = by_width(x, 49152.0, 6442450944.0)  # rounds to few enough bits for an exact square
    x = clamp(x, <real>-40, <real>40)
    cdef real head = (x + shift) - shift
    cdef real rest = -rate * (x - head) * (x + head)
    return exp(-rate * head * head) * (<real>1 + rest * _cubic(rest, 1.0, 0.5, 1.0 / 6, 1.0 / 24))


cdef inline real erfcx_positive(real x) noexcept nogil:
    """exp(x^2) erfc(x) for x >= 0. The fit is to (x + 3.5) erfcx(x), in t = (x - 3.5) / (x + 3.5)."""
    cdef real r = <real>1 / (x + <real>3.5)
    cdef real t = <real>1 - <real>7 * r
    cdef real p
    if real is float:
        p = _cubic(t, -0.00134622519, 0.00069546194, -1.34321364e-06, -5.67383442e-05)
        p = _more(p, t, 0.225734051, -0.0923209243, 0.0265386877, -0.00316744468)
        p = _more(p, t, 1.08705558, -0.937799727, 0.694114033, -0.435255838)
    else:
        p = _cubic(t, 1.1753090747888376e-08, 3.3578252114684174e-09, -9.762454896625002e-10, -3.313947424494284e-10)
        p = _more(p, t, 5.52086048625043e-07, 1.1313136852581068e-07, -8.650708439603179e-08, -2.009943583151377e-08)
        p = _more(p, t, 1.8647041338153003e-05, 7.242953895722295e-06, -3.392265554801654e-06, -7.938680033853706e-07)
        p = _more(p, t, -0.0013053547148148808, 0.000714531621416059, -4.206207158948145e-05, -7.47767329593331e-05)
        p = _more(p, t, 0.2257386216472375, -0.09231870663883412, 0.026518619884543758, -0.0031770503360061186)
        p = _more(p, t, 1.08705558926226, -0.937799724567112, 0.6941136466346484, -0.4352560267168818)
    return r * p


cdef inline real erfcx(real x) noexcept nogil:
    cdef real mirrored = erfcx_positive(fabs(x))
    return <real>2 * gaussian(x, <real>-1) - mirrored if x < 0 else mirrored


cdef inline real erfc(real x) noexcept nogil:
    cdef real tail = gaussian(x, <real>1) * erfcx_positive(fabs(x))
    return <real>2 - tail if x < 0 else tail


cdef inline real erf(real x) noexcept nogil:
    """Within (-1, 1) the fit is to erf(x) / x, in x^2."""
    cdef real z = x * x
    cdef real outer = <real>1 - exp(-z) * erfcx_positive(fabs(x))
    cdef real p
    if real is float:
        p = _cubic(z, 0.00522103181, -0.000848408041, 0.00011265959, -9.66704457e-06)
        p = _more(p, z, 1.12837917, -0.376126385, 0.112837825, -0.0268654307)
    else:
        p = _cubic(z, 1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10)
        p = _more(p, z, 0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05)
        p = _more(p, z, 1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777)
    return x * p if z < 1 else (-outer if x < 0 else outer)


cdef inline real normal_density(real x) noexcept nogil:
    return <real>0.3989422804014327 * gaussian(x, <real>0.5)


cdef inline real mills_ratio(real x) noexcept nogil:
    """The normal's mass above x >= 0, over its density there."""
    return <real>1.2533141373155003 * erfcx_positive(x * <real>0.7071067811865476)


cdef inline real ndtr(real x) noexcept nogil:
    cdef real tail = normal_density(x) * mills_ratio(fabs(x))
    return tail if x < 0 else <real>1 - tail


cdef inline real log_ndtr(real x) noexcept nogil:
    cdef real ratio = mills_ratio(fabs(x))
    cdef real lower = log(<real>0.3989422804014327 * ratio) - <real>0.5 * x * x
    return lower if x < 0 else log1p(-normal_density(x) * ratio)


cdef inline real log_ndtr_slope(real x) noexcept nogil:
    cdef real ratio = mills_ratio(fabs(x))
    cdef real density = normal_density(x)
    return (<real>1 if x < 0 else density) / (ratio if x < 0 else <real>1 - density * ratio)


cdef inline double _central_erfinv(double y) noexcept nogil:
    """For |y| <= 1/2. The fit is to erfinv(y) / y, in y^2."""
    cdef double p, z = y * y
    p = _cubic(z, -0.013639519101338591, 0.1052110444868995, -0.11950957710237295, 0.128044025909355)
    p = _more(p, z, 0.03166328869014091, 0.028232530425433375, 0.023225078131945263, 0.03190777553388706)
    p = _more(p, z, 0.0649596176602574, 0.051731285585278994, 0.042836620982097964, 0.036467828640840666)
    p = _more(p, z, 0.886226925452758, 0.23201366653465452, 0.12755617530558888, 0.08655212924276148)
    return y * p


cdef inline double _nearer_quantile(double x, double log_tail) noexcept nogil:
    """One step of Halley's method towards log_ndtr(-x) = log_tail."""
    cdef double ratio = mills_ratio(x)
    cdef double excess = log(0.3989422804014327 * ratio) - 0.5 * x * x - log_tail
    return x + excess * ratio / (1 + 0.5 * excess * (1 - x * ratio))


cdef inline double normal_quantile(double centred, double log_tail) noexcept nogil:
    """ndtri(p), given both 2p - 1 and log(min(p, 1 - p)): each holds the digits that the other has lost."""
    cdef double s = 1.4142135623730951 * sqrt(-log_tail)
    cdef double guess = s - (log(s) + 0.9189385332046728 + 0.36 / s) / s  # the asymptote, bent to within 0.01
    cdef double x = _nearer_quantile(_nearer_quantile(guess, log_tail), log_tail)
    x = x if s < 1e8 else (guess if s < INFINITY else s)
    return 1.4142135623730951 * _central_erfinv(centred) if fabs(centred) <= 0.5 else (-x if centred < 0 else x)


cdef inline double ndtri(double p) noexcept nogil:
    return normal_quantile(2 * p - 1, log(p if p < 0.5 else 1 - p))


cdef inline double ndtri_exp(double log_p) noexcept nogil:
    cdef double centred = expm1((log_p + 0.6931471805599453) + 2.3190468138462996e-17)  # log 2, in two parts
    return normal_quantile(centred, log_p if centred < 0 else log(-expm1(log_p)))


cdef inline double sin_pi(double f) noexcept nogil:
    """sin(pi f) for |f| <= 1/2. The fit is to sin(pi f) / f, in f^2."""
    cdef double p, z = f * f
    p = _cubic(z, 7.952053850848868e-07, -2.2948365917870447e-08, 5.390988140576123e-10, -1.0261994223162803e-11)
    p = _more(p, z, 0.08214588661112823, -0.007370430945714333, 0.0004663028057673624, -2.1915353445453663e-05)
    p = _more(p, z, 3.141592653589793, -5.16771278004997, 2.5501640398773455, -0.5992645293207921)
    return f * p


cdef inline double _stirling_series(double x) noexcept nogil:
    """What Stirling's formula leaves of lgamma(x), for x >= 8. The fit is to x times that, in 1 / x^2."""
    cdef double p, r = 1 / x
    cdef double z = r * r
    p = _cubic(z, 0.0008417325268022405, -0.001914965912162907, 0.0062081367662297935, -0.020855820837463117)
    p = _more(p, z, 0.08333333333333333, -0.0027777777777776747, 0.0007936507935117282, -0.0005952380234291254)
    return r * p


cdef inline double _lgamma_near_two(double x, double* factor) noexcept nogil:
    """For x < 9, lgamma(2 + f), with f = x - round(x); and the factor between gamma(x) and gamma(2 + f).

    The fit is to lgamma(2 + f) / f, so the zeros at 1 and 2 keep their digits.
    """
    cdef double p, n = (x + 6755399441055744.0) - 6755399441055744.0
    cdef double f = x - n
    cdef double rising = (f + 2 if n > 2 else 1) * (f + 3 if n > 3 else 1) * (f + 4 if n > 4 else 1)
    rising *= (f + 5 if n > 5 else 1) * (f + 6 if n > 6 else 1) * ((f + 7 if n > 7 else 1) * (f + 8 if n > 8 else 1))
    factor[0] = rising if n > 1 else (x if n > 0 else x * (x + 1))
    p = _cubic(f, -4.303558760359961e-07, 2.0304806751615227e-07, -1.3412819758517287e-07, 6.379047507619774e-08)
    p = _more(p, f, -9.438458716242811e-06, 4.374374916915131e-06, -2.0449201467015115e-06, 9.578663334114758e-07)
    p = _more(p, f, -0.00022315475074520367, 9.945750909889392e-05, -4.4926351103833334e-05, 2.050726741605779e-05)
    p = _more(p, f, -0.0073855510286681535, 0.002890510330738737, -0.0011927539120010226, 0.0005096695248853096)
    p = _more(p, f, 0.42278433509846713, 0.3224670334241132, -0.06735230105319814, 0.02058080842778457)
    return f * p


cdef inline double lgamma_positive(double x) noexcept nogil:
    cdef double factor
    cdef double near = _lgamma_near_two(x, &factor)
    cdef double logarithm = log(factor if x < 8 else x)
    cdef double far = (x - 0.5) * (logarithm - 1) + (0.4189385332046728 + _stirling_series(x))
    return (near + logarithm if x >= 1.5 else near - logarithm) if x < 8 else far


cdef inline double lgamma(double x) noexcept nogil:
    cdef double mirrored = lgamma_positive(fabs(x))
    cdef double reflected = -log(fabs(sin_pi(x - nearest_integer(x)) / M_PI)) - log(-x) - mirrored
    return reflected if (x < 0) & (x > -INFINITY) else mirrored


cdef inline double gammaln_rest(double x) noexcept nogil:
    """lgamma(x) - (x log x - x) for a normal x > 0. It grows only as log x, so differences of it do not cancel."""
    cdef double factor, log_x = log_of_normal(x)
    cdef double near = _lgamma_near_two(x, &factor)
    cdef double small = near + (1 if x >= 1.5 else -1) * log_of_normal(factor) + x * (1 - log_x)
    return small if x < 8 else (0.9189385332046728 + _stirling_series(x)) - 0.5 * log_x


cdef inline double _digamma_series(double x) noexcept nogil:
    """log(x) - digamma(x) for x >= 8. The fit is to x^2 times what 1 / (2x) leaves of it, in 1 / x^2."""
    cdef double p, r = 1 / x
    cdef double z = r * r
    p = _cubic(z, 0.007575459920369176, -0.02105106090804774, 0.08002337465397756, -0.299425370626735)
    p = _more(p, z, 0.08333333333333333, -0.008333333333331664, 0.003968253965999701, -0.004166665501516725)
    return 0.5 * r + z * p


cdef inline double _eight_reciprocals(double x) noexcept nogil:
    """1 / x + ... + 1 / (x + 7), paired from the outside in and put over one denominator."""
    cdef double u = x * (x + 7)
    cdef double outer = u * (u + 6), inner = (u + 10) * (u + 12)
    return (2 * x + 7) * ((2 * u + 6) * inner + (2 * u + 22) * outer) / (outer * inner)


cdef inline double digamma_positive(double x) noexcept nogil:
    cdef double shifted = x + 8 if x < 8 else x
    return log(shifted) - _digamma_series(shifted) - (_eight_reciprocals(x) if x < 8 else 0)


cdef inline double log_minus_digamma(double x) noexcept nogil:
    """For x > 0; about 1 / (2x) when x is large."""
    return _digamma_series(x + 8 if x < 8 else x) + (log(x / (x + 8)) + _eight_reciprocals(x) if x < 8 else 0)


cdef inline double log_minus_digamma_drop(double x, double step) noexcept nogil:
    """log_minus_digamma at x, less that at x + step. If both are large, two terms are subtracted by hand."""
    cdef double end = x + step
    cdef double far = step / end / x * (0.5 + (1 / x + 1 / end) / 12)
    return far if (x > 1e4) & (end > 1e4) else log_minus_digamma(x) - log_minus_digamma(end)


cdef inline double digamma(double x) noexcept nogil:
    cdef double f = x - nearest_integer(x)
    cdef double mirrored = digamma_positive(1 - x if x < 0 else x)
    cdef double reflected = mirrored - M_PI * sin_pi(0.5 - fabs(f)) / sin_pi(f)
    return (NAN if f == 0 else reflected) if x < 0 else mirrored


cdef inline double _two_inverse_squares(double x) noexcept nogil:
    cdef double product = x * (x + 1)
    return (2 * product + 1) / (product * product)


cdef inline double trigamma_positive(double x) noexcept nogil:
    """From 8 on, the fit is to x^3 times what 1 / x + 1 / (2 x^2) leaves, in 1 / x^2."""
    cdef double p, r = 1 / (x + 8 if x < 8 else x)
    cdef double z = r * r
    cdef double skipped = _two_inverse_squares(x + 6) + _two_inverse_squares(x + 4)
    skipped += _two_inverse_squares(x + 2) + _two_inverse_squares(x)
    p = _cubic(z, 0.07575246348177586, -0.2523946862734603, 1.1093601965597248, -4.575304142113963)
    p = _more(p, z, 0.16666666666666666, -0.03333333333330476, 0.023809523770911365, -0.03333331335581846)
    return r + z * (0.5 + r * p) + (skipped if x < 8 else 0)


cdef inline double trigamma(double x) noexcept nogil:
    cdef double mirrored = trigamma_positive(1 - x if x < 0 else x)
    cdef double cosecant = M_PI / sin_pi(x - nearest_integer(x))
    return cosecant * cosecant - mirrored if x < 0 else mirrored
