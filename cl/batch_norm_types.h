/* Shared by the host and cl/batch_norm.cl. */
#ifndef CL_BATCH_NORM_TYPES_H
#define CL_BATCH_NORM_TYPES_H

/* The sets of lines that are normalised together: member k of set s is line
 * s * set_step + k * member_step. Line l lies in channel l % channels. */
struct line_sets {
    int count, members, set_step, member_step, channels;
};

#endif
