/* Shared by the host and the kernels: what integer.cl can do. */
#ifndef CL_ELEMENTWISE_INTEGER_KINDS_H
#define CL_ELEMENTWISE_INTEGER_KINDS_H

enum integer_kind {
    FLOATS_ONLY,
    INTEGER_ADD,
    INTEGER_SUB,
    INTEGER_MUL,
    INTEGER_FLOOR_DIVIDE, /* these two need a divisor that is not zero */
    INTEGER_REMAINDER,

    /* These only choose among their operands, so u8 stays u8. */
    INTEGER_MIN,
    INTEGER_MAX,
    INTEGER_ABS,
    INTEGER_CLIP,
    INTEGER_WHERE,

    /* These give u8, and take floats too. */
    LOGICAL_AND,
    LOGICAL_OR,
    LOGICAL_NOT,
};

#endif
