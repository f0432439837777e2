/* Shared by the host and the kernels: where gemm_pack finds a batch of matrices. */
#ifndef CL_GEMM_TYPES_H
#define CL_GEMM_TYPES_H

#define PACK_TILE 8
#define PACK_BATCH_RANK 4

/* The source is read in lines, along whichever of its two axes is closer in memory. */
struct pack_source {
    int lines, line_stride, padded_lines;
    int length, step, padded_length;
    int spans_per_line, batches;
    int batch_size[PACK_BATCH_RANK], batch_stride[PACK_BATCH_RANK]; /* innermost first */
};

#endif
