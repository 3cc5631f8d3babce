"""Products of two rows in a metric that was estimated without either of them."""

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.errors import InputError
from elinfer.inference.penalized.principal_axes import Metric, PrincipalAxes


class Pairs:
    """Estimate the squared distance to a hypothesis, by a sum whose mean is 0 if it is true.

    The product of rows i and j is g_i′A⁻¹g_j, where A is the ridge plus the scatter of all other
    rows about their own groups' means. Two samples are also centred without both rows. A does not
    move with the hypothesis, so the estimate is a convex quadratic in it.
    """

    def __init__(self, axes: PrincipalAxes, rho: float, blocks: list[Array]) -> None:
        self.axes, self.metric, self.blocks = axes, Metric(axes, rho), blocks
        information = axes.rows.information
        self._own = axes.sizes / np.sqrt(information)[axes.group]
        self._pooled = axes.sizes / np.sqrt(information.sum()) * (len(information) - 1)
        #: One minus each row's leverage.
        self.slack = 1 - self._own**2 - self.metric.strength * self.metric.squared_norms
        if self.slack.min() < 1e-11:
            raise InputError(
                f"rho = {rho:.3g} is too small for these data: some rows are fitted exactly"
            )
        self._latest = blocks[0], self.metric.gram(blocks[0])

    def _gram(self, block: Array) -> Array:
        """Keep the last block's inner products, which several sums need in a row."""
        known, gram = self._latest
        if known is not block:
            gram = self.metric.gram(block)
            self._latest = block, gram
        return gram

    def _matrix(self, block: Array, products: Array, length: float) -> Array:
        gram = self._gram(block)
        by_row = products, self.axes.loadings, self.slack, self._own, self._pooled, self.axes.group
        return _pair_products(gram, self.metric.strength, length, *(v[block] for v in by_row))

    def coefficients(self, block: Array | slice) -> Array:
        """Return what multiplies the sum of the products between each two groups."""
        design = self.axes.members[:, block] * self.axes.sizes[block]
        totals, signs = design.sum(axis=1), self.axes.rows.signs
        return np.outer(signs, signs) / (np.outer(totals, totals) - design @ design.T)

    def distance(self, position: Array) -> float:
        """Return the estimate. With several blocks, they correct a product that needs no pairs."""
        products, length = self.metric.products(position)
        estimates = []
        for block in self.blocks:
            members = self.axes.members[:, block]
            sums = members @ self._matrix(block, products, length) @ members.T
            estimates.append(np.sum(self.coefficients(block) * sums))
        if len(self.blocks) == 1:
            return float(estimates[0])
        parts = [self._separable(block, position, products, length) for block in self.blocks]
        whole = self._separable(slice(None), position, products, length)
        return float(whole + np.mean(estimates) - np.mean(parts))

    def _separable(
        self, block: Array | slice, position: Array, products: Array, length: float
    ) -> float:
        """Return the estimate with each row left out alone, whose sum over pairs factorizes."""
        axes, slack = self.axes, self.slack[block]
        members, loadings = axes.members[:, block], axes.loadings[block]
        totals = members / slack @ axes.scores[block] + np.outer(members @ loadings, position)
        norms = self.metric.squared_norms[block] / slack**2
        norms += loadings * (2 * products[block] / slack + loadings * length)
        sums = totals * self.metric.damping @ totals.T - np.diag(members @ norms)
        return float(np.sum(self.coefficients(block) * sums))

    def noise(self, block: Array) -> Array:
        """Return a block's terms of the estimate, freed of the mean.

        Twice the sum of their squares estimates the variance that all n rows give.
        """
        axes = self.axes
        terms = self._matrix(block, np.zeros(axes.n), 0.0)
        counts, shown = axes.members.sum(axis=1), axes.members[:, block].sum(axis=1)
        all_pairs = np.outer(counts, counts) - np.diag(counts)
        free_pairs = np.outer(shown - 1, shown - 1) - np.diag(shown + 1)
        factors = self.coefficients(slice(None)) * np.sqrt(all_pairs / free_pairs)
        sizes, x, y = axes.sizes[block], slice(int(shown[0])), slice(int(shown[0]), None)
        terms[x, x] = factors[0, 0] * _centre_within(terms[x, x], sizes[x])
        if len(counts) == 2:
            terms[y, y] = factors[1, 1] * _centre_within(terms[y, y], sizes[y])
            terms[x, y] = factors[0, 1] * _centre_between(terms[x, y], sizes[x], sizes[y])
            terms[y, x] = terms[x, y].T
        return terms

    def interaction(self, block: Array, noise: Array) -> float:
        """Return how much a third row, through the metric, ties two products together.

        It is Σ O_ij r_ij² / Σ O_ii, where r is the correlation of two rows given the others. Its
        mean is zero for symmetric rows, and large if rows have near copies or share rare features.
        """
        axes, metric = self.axes, self.metric
        gram = self._gram(block)
        by_row = self.slack, self._own, axes.group
        total = _sum_by_correlations(noise, gram, metric.strength, *(v[block] for v in by_row))
        # `noise` is scaled for sums of squares, and this is a plain sum over a block's pairs.
        total *= axes.n / len(block)
        diagonal = np.diag(self.coefficients(slice(None)))[axes.group] / self.slack
        return total / float(diagonal @ metric.squared_norms) if total else 0.0


def _centre_within(products: Array, sizes: Array) -> Array:
    """Remove the best fit of r_i m_j + m_i r_j, m being the sizes, from all but the diagonal."""
    sums, total = products @ sizes, sizes @ sizes
    if np.all(sizes == sizes[0]):
        others = total - sizes[0] ** 2
        effects = (sums - sizes * (sizes @ sums) / (2 * others)) / (others - sizes[0] ** 2)
    else:
        effects = np.linalg.solve(np.diag(total - 2 * sizes**2) + np.outer(sizes, sizes), sums)
    centred = products - np.column_stack([effects, sizes]) @ np.vstack([sizes, effects])
    np.fill_diagonal(centred, 0.0)
    return centred


def _centre_between(products: Array, left: Array, right: Array) -> Array:
    products = products - np.outer(left, left @ products) / (left @ left)
    return products - np.outer(products @ right, right) / (right @ right)


@compiled
def _sum_by_correlations(
    terms: Array, gram: Array, strength: float, slack: Array, own: Array, group: Array
) -> float:
    """Sum terms times squared correlations, less the correlation that centring alone causes."""
    total, inverse, centring = 0.0, 1 / np.sqrt(slack), own / np.sqrt(1 - own**2)
    for i in range(len(gram)):
        for j in range(i):
            is_shared = group[i] == group[j]
            r = (strength * gram[i, j] + is_shared * own[i] * own[j]) * inverse[i] * inverse[j]
            total += 2 * terms[i, j] * (r - is_shared * centring[i] * centring[j]) ** 2
    return total


@compiled
def _pair_products(
    gram: Array, strength: float, length: float, products: Array, loadings: Array, slack: Array,
    own: Array, pooled: Array, group: Array,
) -> Array:  # fmt: skip
    """Take rows i and j out of the metric by Woodbury's identity, for all i and j."""
    n = len(gram)
    result, norms = np.empty((n, n)), np.diag(gram).copy()
    for i in range(n):
        ti, si, a = loadings[i], products[i], slack[i]
        for j in range(n):
            tj, sj, b, cross = loadings[j], products[j], slack[j], gram[i, j]
            c = -strength * cross - own[i] * own[j] * (group[i] == group[j])
            scale = strength / (a * b - c * c)
            # The products of row i, and of row j, with residuals i and j.
            ui, uj = norms[i] + ti * si, cross + ti * sj
            vi, vj = cross + tj * si, norms[j] + tj * sj
            ij = uj + tj * (si + ti * length)
            ij += scale * (b * ui * vi + a * uj * vj - c * (ui * vj + uj * vi))
            ii = ui + ti * (si + ti * length) + scale * (b * ui**2 + a * uj**2 - 2 * c * ui * uj)
            jj = vj + tj * (sj + tj * length) + scale * (b * vi**2 + a * vj**2 - 2 * c * vi * vj)
            # Taking both rows out of the pooled mean mixes them a little.
            rest = 1 - pooled[i] ** 2 - pooled[j] ** 2
            keep_i, keep_j, mix = 1 - pooled[j] ** 2, 1 - pooled[i] ** 2, pooled[i] * pooled[j]
            mixed = mix * (keep_i * ii + keep_j * jj) + (keep_i * keep_j + mix * mix) * ij
            result[i, j] = mixed / (rest * rest)
        result[i, i] = 0.0
    return result
