// The HGF with choice precision, non-centred, with one vectorised likelihood statement.
data {
  int people, trials;
  array[people, 2, trials] int investment, returned;
  matrix[people, 3] groups;
}
transformed data {
  array[people * 2 * trials] int level = to_array_1d(investment);
  for (row in 1:size(level)) level[row] += 1;
}
parameters {
  row_vector[5] mean;
  vector<lower=0>[5] sd;
  cholesky_factor_corr[5] root;
  matrix[3, 5] shift;
  ordered[10] cutpoints;
  matrix[people, 5] z;
}
model {
  matrix[people, 5] latent
    = rep_matrix(mean, people) + groups * shift + z * diag_pre_multiply(sd, root)';
  vector[size(level)] location;
  int row = 0;
  mean ~ normal([-2, 0, 0, 10, 0], [1, 1, 0.5, 1, 1]);
  sd ~ normal(0, 0.2);
  root ~ lkj_corr_cholesky(2);
  to_vector(shift) ~ std_normal();
  cutpoints ~ normal(0, 5);
  to_vector(z) ~ std_normal();
  for (i in 1:people) {
    for (trustee in 1:2) {
      real drift = exp(latent[i, 1] + (trustee - 1.5) * latent[i, 2]);
      real belief = latent[i, 5], variance = 0.1;
      vector[trials] beliefs;
      for (t in 1:trials) {
        real chance = inv_logit(belief);
        beliefs[t] = belief;
        variance = inv(inv(variance + drift) + chance * (1 - chance));
        belief += variance * (returned[i, trustee, t] - chance);
      }
      location[(row + 1):(row + trials)] = latent[i, 4] * inv_logit(exp(latent[i, 3]) * beliefs);
      row += trials;
    }
  }
  level ~ ordered_logistic(location, cutpoints);
}
