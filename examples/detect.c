/* Prints the boxes that a detector finds in a picture.
 *
 *     detect MODEL WEIGHTS PICTURE */
#include <kiln/kiln.h>

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: detect MODEL WEIGHTS PICTURE\n", stderr);
        return 2;
    }
    kiln_model *model = NULL;
    kiln_detector *detector = NULL;
    kiln_image *image = NULL;
    kiln_boxes boxes = {0};
    kiln_status status = kiln_model_open(argv[1], argv[2], &model);
    if (!status)
        status = kiln_detector_create(model, NULL, NULL, &detector);
    if (!status)
        status = kiln_image_load(argv[3], &image);
    if (!status)
        status = kiln_detector_run(detector, (const kiln_image *[]){image}, 1, &boxes);

    for (int i = 0; !status && i < boxes.count; i++) {
        const kiln_box *box = &boxes.items[i];
        printf("%s %.2f: %.0f x %.0f at %.0f, %.0f\n", box->label, box->score, box->width,
               box->height, box->x, box->y);
    }

    int exit_status = status ? 1 : 0;
    if (status)
        fprintf(stderr, "%s\n", kiln_status_message(status));
    kiln_status_free(status);
    kiln_image_free(image);
    kiln_detector_destroy(detector);
    kiln_model_close(model);
    return exit_status;
}
