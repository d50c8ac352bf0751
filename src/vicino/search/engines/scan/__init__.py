"""Filter-and-refine scans. A cheap code of each row gives a lower bound on its distance.

engine              stores the codes in SIMD panels, and scans them for batches of queries
single_pass         encodes one window at a time and stores no codes, for a few queries
encoder             selects the filter, encodes rows, and allocates the kernel's workspace
coarse_quantizer    the cells of an inverted file (IVF), which a query can skip
transforms          PCA and normalization, applied before encoding
reference_vectors   the SIMD layout of centroids and principal axes
"""
