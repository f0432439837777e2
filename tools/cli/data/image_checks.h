/* Mistakes in files of images that would otherwise only show as a poor accuracy. */
#ifndef CLI_IMAGE_CHECKS_H
#define CLI_IMAGE_CHECKS_H

#include "dataset.h"

/* Fails unless the column holds at least one image, in a type of known range. */
bool check_images(const struct column *images);

/* Fails if the images of the two sets differ in shape, and warns if typical ones span different
 * ranges. */
bool compare_images(const struct dataset *train, const struct dataset *test);

#endif
