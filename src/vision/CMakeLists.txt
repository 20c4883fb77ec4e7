kiln_require(jpeg jpeglib.h libjpeg-dev)
kiln_require(png png.h libpng-dev)
kiln_require(exif libexif/exif-data.h libexif-dev)
kiln_require(stb stb/stb_image.h libstb-dev)

target_sources(kiln_core PRIVATE
  accuracy.c api.c box_rules.c clustering.c coco.c dataset.c draw.c findings.c heads.c hierarchy.c image.c inputs.c jpeg.c
  labels.c lane.c mean_image.c outputs.c pipeline.c png.c ppm.c preprocessing.c sampling.c
  stored_options.c stream.c video.c)

# Labels are drawn in a font that is built in, since servers seldom have any.
find_file(KILN_FONT DejaVuSansMono-Bold.ttf PATHS /usr/share/fonts
          PATH_SUFFIXES truetype/dejavu dejavu dejavu-sans-mono-fonts TTF NO_CMAKE_FIND_ROOT_PATH)
if(KILN_FONT)
  kiln_embed(kiln_core kiln_fonts ${KILN_FONT})
else()
  kiln_note_missing(fonts-dejavu-core)
endif()
