target_sources(kiln_core PRIVATE
  activations.c affine_map.c cascade.c fold.c gates.c global_pool.c identities.c layer_norm.c
  optimize.c padding.c residuals.c rewrite.c strides.c transposes.c views.c idle_taps.c)
