"""Factories for small synthetic datasets in each file format."""

import collections
import gzip
import pickle

import numpy as np
import scipy.sparse


def write_dataset(root, name, files):
    """Write `files`, a dict from filename to content, and return the raw directory."""
    raw_directory = root / name / "raw"
    for filename, content in files.items():
        path = raw_directory / filename
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            np.savez(path, **content)
        else:
            content = content.encode() if isinstance(content, str) else content
            path.write_bytes(gzip.compress(content) if filename.endswith(".gz") else content)
    return raw_directory


def create_split_masks():
    """Return masks for six nodes, with two nodes per subset."""
    masks = np.repeat(np.eye(3, dtype=np.uint8), 2, axis=1)
    return dict(zip(("train_mask", "val_mask", "test_mask"), masks, strict=True))


def create_planetoid_files(name="toy"):
    """Return files in which node i has feature i + 1, except node 4, and test ids are unsorted."""
    contents = {
        "y": np.eye(2)[[0, 1]],
        "allx": scipy.sparse.csr_matrix([[1.0], [2], [3]]),
        "ally": np.eye(2)[[0, 1, 1]],
        "tx": scipy.sparse.csr_matrix([[6.0], [4]]),
        "ty": np.eye(2)[[0, 1]],
        "graph": collections.defaultdict(list, {0: [1, 1], 1: [0], 2: [2], 3: [4], 4: [], 5: []}),
    }
    files = {f"ind.{name}.{suffix}": pickle.dumps(value, 2) for suffix, value in contents.items()}
    return files | {f"ind.{name}.test.index": "5\n3\n"}


def create_geom_gcn_files(node_table=None):
    default_table = "node_id\tfeature\tlabel\n" + "".join(
        f"{i}\t{i},0,1\t{i % 2}\n" for i in range(6)
    )
    return {
        "out1_node_feature_label.txt": node_table or default_table,
        "out1_graph_edges.txt": "node_id\tnode_id\n0\t1\n2\t2\n5\t1\n",
        "toy_split_0.6_0.2_0.npz": create_split_masks(),
    }


def create_tu_files(**overrides):
    """Return files with a 3-node path, a duplicated directed edge, and an isolated node."""
    tables = {
        "A": "1, 2\n2, 1\n2, 3\n3, 2\n4, 5\n4, 5\n",
        "graph_indicator": "1\n1\n1\n2\n2\n3\n",
        "graph_labels": "7\n-1\n3\n",
    } | overrides
    return {f"TOY_{name}.txt": text for name, text in tables.items() if text is not None}


def create_ogb_files(level, labels, features="0.5,1\n2,3\n4,5\n6,7\n8,9\n1,1\n"):
    files = {
        "num-node-list": "6\n" if level == "node" else "2\n2\n2\n",
        "num-edge-list": "3\n" if level == "node" else "1\n1\n1\n",
        "edge": "0,1\n1,0\n0,1\n" if level == "graph" else "0,1\n1,2\n5,2\n",
        "node-feat": features,
        f"{level}-label": labels,
        "../split/time/train": "0\n",
        "../split/time/valid": "1\n",
        "../split/time/test": "2\n",
    }
    return {f"{name}.csv.gz": text for name, text in files.items() if text is not None}
