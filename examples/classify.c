/* Reads one digit through the C interface.
 *   cc classify.c $(pkg-config --cflags --libs inferfuse) -o classify && ./classify models/digits.onnx */
#include <inferfuse/c_api.h>
#include <stdio.h>

int main(int count, char** words) {
  if (count != 2) {
    fputs("usage: classify models/digits.onnx\n", stderr);
    return INFERFUSE_INVALID;
  }
  float pixels[8][8] = {{0}};
  for (int row = 0; row < 8; ++row) pixels[row][3] = pixels[row][4] = 255;
  const inferfuse_tensor image = {.data = pixels, .type = INFERFUSE_FLOAT32, .rank = 4, .shape = {1, 1, 8, 8}};

  inferfuse_error error;
  inferfuse_model* model = NULL;
  inferfuse_context* context = NULL;
  inferfuse_tensor result;
  inferfuse_status status = inferfuse_model_load(words[1], NULL, &model, &error);
  if (status == INFERFUSE_OK) status = inferfuse_context_create(model, &context, &error);
  if (status == INFERFUSE_OK) status = inferfuse_run(context, &image, 1, &result, 1, &error);

  if (status == INFERFUSE_OK) {
    const float* probabilities = result.data;
    int best = 0;
    for (int digit = 1; digit < result.shape[1]; ++digit) {
      if (probabilities[digit] > probabilities[best]) best = digit;
    }
    printf("digit %d, on %s\n", best, inferfuse_model_device_name(model));
  } else {
    fprintf(stderr, "%s\n", error.message);
  }
  inferfuse_context_destroy(context);
  inferfuse_model_destroy(model);
  return (int)status;
}
