/* A diagnosis on its way from the rank that made it to the others. */
#include "train/distributed/replica.h"

static void transfer_operand(struct serializer *serializer, struct described_operand *operand)
{
    SERIALIZE_VALUE(serializer, *operand);
    operand->public.shape.values = operand->shape.dims;
    serialize_name(serializer, &operand->public.role);
    serialize_name(serializer, &operand->public.name);
}

/* Structs travel whole, and then each pointer in them is replaced. */
static void transfer_diagnosis(struct serializer *serializer, void *user)
{
    struct diagnosis *diagnosis = user;
    clamp_diagnosis *facts = &diagnosis->public;
    SERIALIZE_VALUE(serializer, *facts);
    SERIALIZE_VALUE(serializer, diagnosis->message);
    if (!serializer->writing &&
        !diagnosis_make_room(serializer->ctx, diagnosis, facts->operand_count,
                             (size_t)facts->pin_count))
        return;
    serialize_string(serializer, &diagnosis->json);
    serialize_name(serializer, &facts->site);
    serialize_name(serializer, &facts->op);
    serialize_name(serializer, &facts->origin);
    serialize_name(serializer, &facts->source);
    for (int64_t i = 0; i < facts->pin_count; i++)
        serialize_name(serializer, &diagnosis->pins[i]);
    for (int i = 0; i < facts->operand_count; i++) {
        transfer_operand(serializer, &diagnosis->operands[i]);
        diagnosis->operand_list[i] = &diagnosis->operands[i].public;
    }
    if (facts->culprit) {
        transfer_operand(serializer, &diagnosis->operands[facts->operand_count]);
        facts->culprit = &diagnosis->operands[facts->operand_count].public;
    }
    facts->message = diagnosis->message.chars;
    facts->json = diagnosis->json;
    facts->operands = diagnosis->operand_list;
    facts->pins = diagnosis->pins;
}

struct diagnosis *diagnosis_send(clamp_ranks *ranks, int from, struct diagnosis *own)
{
    struct diagnosis *diagnosis =
        ranks->hook.rank == from ? object_ref(own) : diagnosis_new_empty(ranks->ctx);
    if (broadcast_serialized(ranks, from, transfer_diagnosis, diagnosis))
        return diagnosis;
    object_unref(diagnosis);
    return NULL;
}
