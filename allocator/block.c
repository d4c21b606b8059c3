#include "allocator/block.h"

#include "allocator/pressure.h"
#include "common/budget.h"
#include "common/units.h"

void *nt_block_take_slowly(nt_thread *self, size_t block_bytes)
{
    nt_relief relief = {.asked_bytes = block_bytes};
    nt_thread_return_credit(self);
    if (nt_host_try_take(block_bytes + NT_CREDIT_BYTES)) {
        NT_STORE(self->credit_bytes, NT_CREDIT_BYTES);
    } else {
        while (!nt_host_try_take(block_bytes)) {
            if (nt_relieve(&relief, (nt_shortage){.bytes = block_bytes}) != NT_OK)
                return NULL;
        }
    }
    void *block = malloc(block_bytes);
    if (!block) {
        nt_host_give(block_bytes);
        nt_error_set(NT_ERR_NO_MEMORY, "cannot allocate %s: malloc failed", NT_SIZE(block_bytes));
    }
    return block;
}

void nt_block_refund(nt_thread *self, size_t block_bytes)
{
    uint64_t excess_bytes = block_bytes;
    if (self)
        excess_bytes += atomic_exchange(&self->credit_bytes, NT_CREDIT_BYTES) - NT_CREDIT_BYTES;
    nt_host_give(excess_bytes);
}
