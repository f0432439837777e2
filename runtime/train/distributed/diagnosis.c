/* A diagnosis on its way from the rank that made it to the others. */
#include "train/distributed/replica.h"

static void pass_operand(struct parcel *parcel, struct described_operand *operand)
{
    PARCEL_VALUE(parcel, *operand);
    operand->public.shape.values = operand->shape.dims;
    parcel_name(parcel, &operand->public.role);
    parcel_name(parcel, &operand->public.name);
}

/* Structs travel whole, and then each pointer in them is replaced. */
static void pass_diagnosis(struct parcel *parcel, void *user)
{
    struct diagnosis *diagnosis = user;
    clamp_diagnosis *facts = &diagnosis->public;
    PARCEL_VALUE(parcel, *facts);
    PARCEL_VALUE(parcel, diagnosis->message);
    if (!parcel->packing && !diagnosis_make_room(parcel->ctx, diagnosis, facts->operand_count,
                                                 (size_t)facts->pin_count))
        return;
    parcel_string(parcel, &diagnosis->json);
    parcel_name(parcel, &facts->site);
    parcel_name(parcel, &facts->op);
    parcel_name(parcel, &facts->origin);
    for (int64_t i = 0; i < facts->pin_count; i++)
        parcel_name(parcel, &diagnosis->pins[i]);
    for (int i = 0; i < facts->operand_count; i++) {
        pass_operand(parcel, &diagnosis->operands[i]);
        diagnosis->operand_list[i] = &diagnosis->operands[i].public;
    }
    if (facts->culprit) {
        pass_operand(parcel, &diagnosis->operands[facts->operand_count]);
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
    if (parcel_send(ranks, from, pass_diagnosis, diagnosis))
        return diagnosis;
    object_unref(diagnosis);
    return NULL;
}
