"""Random circuits of edges, as controls for a found one. No torch."""

from collections import Counter

import numpy as np

from deduction_lab.patching.edges.graph import EdgeMask, Graph

_MOVES_PER_EDGE = 30


def sample_random_circuit(graph: Graph, circuit: EdgeMask, rng: np.random.Generator) -> EdgeMask:
    """Return a random circuit with the nodes of the pruned `circuit`, and with as many edges after pruning.

    Of edges sampled independently, pruning would remove most. So the circuit's own edges are moved many times, each
    to a random free pair of its nodes, unless that leaves a node with no incoming or no outgoing edge.
    """
    used = np.argwhere(circuit).tolist()
    free = np.argwhere(graph.get_induced_edges(circuit) & ~circuit).tolist()
    nodes = graph.receiver_nodes.tolist()
    out_degree, in_degree = (
        Counter(sender for sender, _ in used),
        Counter(nodes[receiver] for _, receiver in used),
    )

    def move_degrees(source: list[int], target: list[int]) -> None:
        for (sender, receiver), change in ((source, -1), (target, 1)):
            out_degree[sender] += change
            in_degree[nodes[receiver]] += change

    moves = (
        rng.integers([len(used), len(free)], size=(_MOVES_PER_EDGE * len(used), 2)).tolist() if free else []
    )
    for used_index, free_index in moves:
        source, target = used[used_index], free[free_index]
        move_degrees(source, target)
        if out_degree[source[0]] and in_degree[nodes[source[1]]]:
            used[used_index], free[free_index] = target, source
        else:
            move_degrees(target, source)
    return graph.make_pruned_circuit(*np.array(used, dtype=int).reshape(-1, 2).T)
