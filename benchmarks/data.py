"""Data sets. `make_*` generates a synthetic X; `load_*` reads a real (X, y)."""

import gzip
import os
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

FASHION_MNIST_PATH = Path("/usr/share/datasets/fashion-mnist")


def make_gaussian(rng, row_count, column_count):
    return rng.standard_normal((row_count, column_count))


def make_uniform(rng, row_count, column_count):
    return rng.random((row_count, column_count))


def make_lognormal(rng, row_count, column_count):
    return rng.lognormal(sigma=2, size=(row_count, column_count))


def make_clustered(rng, row_count, column_count):
    """Return 100 isotropic Gaussian clusters of unit variance, whose centers have variance 9."""
    centers = 3 * make_gaussian(rng, 100, column_count)
    return centers[rng.integers(100, size=row_count)] + make_gaussian(rng, row_count, column_count)


def make_unscaled(rng, row_count, column_count):
    return make_clustered(rng, row_count, column_count) * 10 ** rng.uniform(-2, 3, column_count)


def make_correlated(rng, row_count, column_count):
    X = make_clustered(rng, row_count, column_count)
    return X @ make_gaussian(rng, column_count, column_count)


def make_duplicates(rng, row_count, column_count):
    """Return rows sampled by Zipf's law from about `row_count / 100` unique rows."""
    unique_rows = make_clustered(rng, row_count // 100 + 1, column_count)
    return unique_rows[_sample_zipf(rng, len(unique_rows), row_count)]


def make_with_nans(rng, row_count, column_count):
    is_missing = make_uniform(rng, row_count, column_count) < 0.1
    return np.where(is_missing, np.nan, make_clustered(rng, row_count, column_count))


def make_pixels(rng, row_count, column_count):
    return (128 + 12 * make_clustered(rng, row_count, column_count)).round().clip(0, 255)


def make_categories(rng, row_count, column_count):
    return np.digitize(make_clustered(rng, row_count, column_count), [-2, 0, 2])


def make_binary(rng, row_count, column_count):
    return make_clustered(rng, row_count, column_count) > 2


def make_tfidf(rng, row_count, column_count):
    """Return sparse TF-IDF vectors of documents of about 100 words, sampled by Zipf's law."""
    lengths = rng.lognormal(4.4, 0.6, row_count).astype(int) + 1
    documents = np.repeat(np.arange(row_count), lengths)
    words = rng.permutation(column_count)[_sample_zipf(rng, column_count, len(documents))]
    counts = sparse.csr_matrix((np.ones(len(words)), (documents, words)), (row_count, column_count))
    return TfidfTransformer().fit_transform(counts)


def load_fashion_mnist():
    def read_idx(suffix, header_size):
        paths = [FASHION_MNIST_PATH / f"{split}-{suffix}-ubyte.gz" for split in ("train", "t10k")]
        content = b"".join(gzip.decompress(path.read_bytes())[header_size:] for path in paths)
        return np.frombuffer(content, np.uint8)

    return read_idx("images-idx3", 16).reshape(-1, 784), read_idx("labels-idx1", 8).astype(int)


def load_covertype():
    table = _read_table("covertype-subset/covertype-subset.csv.gz").to_numpy()
    return table[:, :-1], table[:, -1].astype(int)


def load_housing():
    table = _read_table("california-housing/housing.csv.gz").dropna()
    return table.iloc[:, :8].to_numpy(), table["median_house_value"].to_numpy()


def load_letter():
    table = _read_table("letter/letter-recognition.data", header=None)
    return table.iloc[:, 1:].to_numpy(), pd.factorize(table[0])[0]


def load_cities():
    table = _read_table("world-cities/cities500.csv.gz", keep_default_na=False)  # Namibia is "NA".
    coordinates = np.radians(table[["latitude", "longitude"]].to_numpy())
    return coordinates, pd.factorize(table["countrycode"])[0]


def load_pendigits():
    table = pd.concat(
        [_read_table(f"pendigits/pendigits.{suffix}", header=None) for suffix in ("tra", "tes")]
    )
    return table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()


def load_sentences():
    """Return all-MiniLM-L6-v2 embeddings of sentences in four packages, labeled by package."""
    cache_path = Path.home() / ".cache" / "vicino-benchmarks" / "sentences.npz"
    if not cache_path.exists():
        if find_spec("sentence_transformers") is None:
            raise FileNotFoundError("install sentence-transformers to compute the embeddings")
        from sentence_transformers import SentenceTransformer

        labels = {}
        for label, package in enumerate(["numpy", "pandas", "scipy", "sklearn"]):
            for path in sorted(Path(find_spec(package).origin).parent.rglob("*.py")):
                source = " ".join(path.read_text(encoding="utf-8").split())
                sentences = re.findall(r"[A-Z][a-z]* (?:[A-Za-z,'-]+ ){3,25}[a-z]+\.", source)
                labels |= dict.fromkeys(sentences, label)
        texts = np.random.default_rng(0).permutation(list(labels))[:22_000].tolist()
        X = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, X=X, y=[labels[text] for text in texts])
    with np.load(cache_path) as saved:
        return saved["X"], saved["y"]


REAL_DATA_LOADERS = {
    load_fashion_mnist,
    load_covertype,
    load_housing,
    load_letter,
    load_cities,
    load_pendigits,
    load_sentences,
}


def _sample_zipf(rng, value_count, size):
    frequencies = 1 / np.arange(1, value_count + 1)
    return rng.choice(value_count, size, p=frequencies / frequencies.sum())


def _read_table(name, **options):
    """Read a CSV file and shuffle its rows, because some files are sorted by their target."""
    if "VICINO_DATA" not in os.environ:
        raise FileNotFoundError(f"set VICINO_DATA to the directory that contains {name}")
    table = pd.read_csv(Path(os.environ["VICINO_DATA"], name), **options)
    return table.sample(frac=1, random_state=0)
