"""Random data, and random ways to spread it over nodes."""

import numpy as np

from tests.protocol.harness import dataset, table


def factor_data(rng, rows, width, units=False):
    values = rng.normal(size=(rows, 1)) * rng.uniform(0.7, 1.2, width) + rng.normal(size=(rows, width)) * 0.7
    if units:
        values = (values + rng.choice([0, 5, 1e4, 1e8], width)) * 10.0 ** rng.integers(-6, 10, width)
    return {f"x{i + 1}": values[:, i] for i in range(width)}


def punch_holes(rng, columns, rate):
    return {name: np.where(rng.random(len(values)) < rate, np.nan, values) for name, values in columns.items()}


def scatter(rng, columns, labels=None, nodes=3, absent=0.0):
    """The pooled table, and datasets that hold it between them: each band of variables has its people cut anew.

    With `absent`, that share of each band's people is at no node, and so missing in the pooled table.
    """
    names, rows = list(rng.permutation(list(columns))), len(next(iter(columns.values())))
    bands = int(rng.integers(1, min(nodes, len(names)) + 1))
    band_of = [*range(bands), *rng.integers(0, bands, nodes - bands)]
    pooled, datasets, present = {name: values.copy() for name, values in columns.items()}, {}, np.zeros(rows, bool)
    for band in range(bands):
        sites = [node for node in range(nodes) if band_of[node] == band]
        site_of = np.where(rng.random(rows) < absent, -1, rng.choice(sites, rows))
        present |= site_of >= 0
        for name in names[band::bands]:
            pooled[name][site_of < 0] = np.nan
        for site in sites:
            own = rng.permutation(np.flatnonzero(site_of == site))
            known = {name: [texts[row] for row in own] for name, texts in (labels or {}).items()}
            datasets[f"n{site}"] = dataset(
                {str(name): columns[name][own] for name in names[band::bands]},
                known if band == 0 or absent or rng.random() < 0.5 else None,
                own if bands > 1 or rng.random() < 0.5 else None,
            )
    kept = np.flatnonzero(present)
    whole = table(
        {name: values[kept] for name, values in pooled.items()},
        {name: [texts[row] for row in kept] for name, texts in (labels or {}).items()},
    )
    return whole, dict(sorted(datasets.items()))


def clustered_data(rng, clusters, largest=8):
    """x1 to x3 at both levels, and w for each cluster."""
    cluster = rng.permutation(np.repeat(np.arange(clusters), rng.integers(1, largest + 1, clusters)))
    w = rng.normal(size=clusters)
    between = (0.6 * w + rng.normal(size=clusters))[:, None] * 0.7 + rng.normal(size=(clusters, 3)) * 0.4
    columns = {
        name: values + between[cluster, i] for i, (name, values) in enumerate(factor_data(rng, len(cluster), 3).items())
    }
    return columns, [f"c{number}" for number in cluster], w, cluster


def scatter_clusters(rng, clusters):
    """As `scatter`, with w either beside the people or at a node with one row for each cluster."""
    columns, labels, w, cluster = clustered_data(rng, clusters)
    if rng.random() < 0.5:
        return scatter(rng, columns | {"w": w[cluster]}, {"c": labels})
    _, datasets = scatter(rng, columns, {"c": labels})
    listed = rng.permutation(clusters)[2:]
    datasets["agency"] = dataset({"w": w[listed]}, None, [f"c{number}" for number in listed], key="c")
    return table(columns | {"w": np.where(np.isin(cluster, listed), w[cluster], np.nan)}, {"c": labels}), datasets
