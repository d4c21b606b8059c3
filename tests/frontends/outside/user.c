/* A user's program, valid as C99 and as C++11: prints the sum of a remote tensor of floats. */
#include <nettensors.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    nt_model *model = NULL;
    const nt_tensor *tensor = NULL;
    float *sum = (float *)nt_alloc(sizeof *sum);
    if (argc != 3 || !sum || nt_model_open(argv[1], &model) != NT_OK ||
        !(tensor = nt_model_find(model, argv[2]))) {
        fprintf(stderr, "%s\n", nt_last_error());
        return 1;
    }
    *sum = 0;
    for (size_t i = 0; i < tensor->bytes / sizeof(float); i++)
        *sum += ((const float *)tensor->data)[i];
    printf("%g\n", *sum);
    nt_model_close(model);
    nt_free(sum);
    return 0;
}
