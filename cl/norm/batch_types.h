/* Shared by the host and cl/norm/batch.cl. */
#ifndef CL_NORM_BATCH_TYPES_H
#define CL_NORM_BATCH_TYPES_H

/* The sets of lines that are normalised together: member k of set s is line
 * s * set_step + k * member_step. Line l lies in channel l % channels. */
struct line_sets {
    int count, members, set_step, member_step, channels;
};

#endif
