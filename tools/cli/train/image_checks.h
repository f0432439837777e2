/* Mistakes in files of images that would otherwise only show as a poor accuracy. */
#ifndef CLI_IMAGE_CHECKS_H
#define CLI_IMAGE_CHECKS_H

#include "dataset.h"

/* Fails unless the array holds at least one image of the models' shape, in a type of known range.
 */
bool check_images(const clamp_array *images, const char *path);

/* Warns if the typical images of the two sets span different ranges. */
void compare_image_scales(const struct dataset *train, const struct dataset *test);

/* Names the rows of the file that hold NaN or infinity. */
void name_bad_images(const struct dataset *data, const char *path);

#endif
