/* Puts a convolution's 16-bit operands channels last, so that the terms of a tap lie in chunks. */
#include "lib/common.h"

#include "gemm/mma_types.h"

/* Each result is [group][point][chunk], with zeros after the last channel. The first operand has
 * the first work-groups. A work-group reads along points, and writes along channels. */
kernel void mma_pack(global uint4 *first_out, TENSOR(first), struct mma_packing first_job,
                     global uint4 *second_out, TENSOR(second), struct mma_packing second_job)
{
    local uint4 chunks[MMA_PACK_CHUNKS][MMA_PACK_POINTS + 2]; /* padded, to spread over the banks */
    OPEN(first);
    OPEN(second);
    const bool is_first = group_id() < first_job.work_groups;
    struct mma_packing job = second_job;
    if (is_first)
        job = first_job;
    const int index = group_id() - (is_first ? 0 : first_job.work_groups);
    const int wide = (job.chunks - 1) / MMA_PACK_CHUNKS + 1;
    const int down = (job.points - 1) / MMA_PACK_POINTS + 1, group = index / wide / down;
    const int top = index / wide % down * MMA_PACK_POINTS, left = index % wide * MMA_PACK_CHUNKS;

    int point = local_id() % MMA_PACK_POINTS, chunk = local_id() / MMA_PACK_POINTS;
    const global ushort *from =
        (is_first ? ELEMENTS(first, ushort) : ELEMENTS(second, ushort)) + group * job.group_stride +
        offset_of(coordinates_of(min(top + point, job.points - 1), &job.space), job.stride);
    uint v[MMA_CHUNK];
#pragma unroll
    for (int i = 0; i < MMA_CHUNK; i++) {
        const int channel = (left + chunk) * MMA_CHUNK + i;
        v[i] = channel < job.channels ? from[channel * job.channel_stride] : 0;
    }
    chunks[chunk][point] =
        (uint4)(v[0] | v[1] << 16, v[2] | v[3] << 16, v[4] | v[5] << 16, v[6] | v[7] << 16);
    barrier(CLK_LOCAL_MEM_FENCE);

    point = local_id() / MMA_PACK_CHUNKS;
    chunk = local_id() % MMA_PACK_CHUNKS;
    global uint4 *out = is_first ? first_out : second_out;
    if (top + point < job.points && left + chunk < job.chunks)
        out[(group * job.points + top + point) * job.chunks + left + chunk] = chunks[chunk][point];
}
