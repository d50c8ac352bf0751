"""Engines: they generate each query's candidates, and prune rows only by proven lower bounds.

    Engine                          base
      NumpyEngine                   numpy_engine: small jobs, without Numba
      PairwiseMetricEngine          pairwise: metrics without a norm
      PrecomputedGraphEngine        pairwise: sparse precomputed distances
      CompiledEngine                compiled: candidate buffers and the re-rank kernel
        TreeEngine                  tree/: low intrinsic dimension
        InvertedIndexEngine         inverted_index: sparse rows
        GpuEngine                   gpu: float16 matrix products
        RowParallelEngine           compiled: threads can share the rows
          ScanEngine                scan/: high dimension
          SinglePassEngine          scan/: a few queries on many rows

`registry` has a factory for each engine that searches a norm, and imports it on first use.
"""
