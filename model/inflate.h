/* Reads a deflated tensor, in bounded memory. */
#ifndef NT_MODEL_INFLATE_H
#define NT_MODEL_INFLATE_H

#include "model/formats/table/header.h"
#include "private/common.h"

/* The ranges are of one tensor, by rising offset. */
nt_status nt_inflate_ranges(const ntx_tensor_range *ranges, size_t count);

/* `inflater` may be NULL. */
void nt_inflater_free(struct nt_inflater *inflater);

#endif
